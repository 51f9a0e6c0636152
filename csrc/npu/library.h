// CANN's libraries are opened on first use. So a module loads on a host that only builds, and one
// build serves releases that differ in their operators.
#pragma once

#include <string>

namespace kp::npu {

// Null if this CANN has no such function. Throws std::runtime_error if there is no CANN.
void* find_function(const std::string& name);
void* required_function(const char* name);

// Throws std::runtime_error, with CANN's own message, unless the status is 0.
void check(const char* op, const std::string& function, int status);

// The 950 has an attention operator of its own.
bool is_ascend_950();

}  // namespace kp::npu

// A function that every release has, with the type that its header gives it.
#define KP_CANN(name)                                             \
  ([] {                                                           \
    static void* const found = kp::npu::required_function(#name); \
    return reinterpret_cast<decltype(&name)>(found);              \
  }())
