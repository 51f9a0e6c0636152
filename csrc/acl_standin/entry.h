// What every function of the stand-in shares: one lock, injected errors and the last message.
#pragma once

#include <acl/acl.h>

#include <functional>
#include <string>

namespace kp::acl {

constexpr int kNullArgument = 161001;
constexpr int kBadArgument = 161002;
constexpr int kRuntimeError = 361001;

struct Failure {
  int code;
  std::string message;
};

inline void require(bool holds, int code, const std::string& otherwise) {
  if (!holds) throw Failure{code, otherwise};
}

// Runs a function's body. Returns 0, or the code of the Failure that it throws.
int entry(const char* function, const std::function<void()>& body);

// The same for a function that returns null when it fails.
template <typename Body>
auto entry_or_null(const char* function, const Body& body) {
  decltype(body()) result = nullptr;
  entry(function, [&] { result = body(); });
  return result;
}

// Acts on ACL_STANDIN_FAIL, if it names this call.
void inject(const std::string& function);

void say(const std::string& line);

}  // namespace kp::acl
