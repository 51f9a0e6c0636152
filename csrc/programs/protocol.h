// The protocol of test_aclnn and test_hip: the environment describes one attention problem, and
// IO_DIR holds its arrays as raw files. docs/ascend.md lists the variables.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ops/attention/params.h"

namespace kp::program {

enum class Layout { BNSD, BSND };

// In elements. The head size is the last axis, and is contiguous.
struct Strides {
  int64_t batch, head, token;
};

// Every size is at least 1, and kv_heads divides heads.
struct Problem {
  int64_t batch, heads, kv_heads, q_len, kv_len, head_dim;
  Float dtype;
  Mask mask;
  Layout layout;
  int32_t device;
  std::string folder;

  // The output is laid out as q is, and v as k is.
  int64_t q_bytes() const { return batch * heads * q_len * head_dim * size_of(dtype); }
  int64_t kv_bytes() const { return batch * kv_heads * kv_len * head_dim * size_of(dtype); }
  Strides q_strides() const { return strides(heads, q_len); }
  Strides kv_strides() const { return strides(kv_heads, kv_len); }

  Strides strides(int64_t head_count, int64_t length) const {
    const int64_t sequence = head_count * length * head_dim;
    if (layout == Layout::BNSD) return {sequence, length * head_dim, head_dim};
    return {sequence, head_dim, head_count * head_dim};
  }
};

// Hands "q.bin", "k.bin" or "v.bin" over in pieces, so that the host never holds a whole one.
using Upload = std::function<void(int64_t offset, const char* data, int64_t bytes)>;
void read_input(const Problem&, const std::string& name, const Upload&);

// Both report a failure by throwing a std::exception, once they have released what they hold.
struct Program {
  const char* name;
  std::vector<char> (*attend)(const Problem&);  // returns the output's q_bytes()
  std::vector<std::string> (*device_names)();   // printed one a line when LIST_DEVICES is 1
};

// All of main(). The variables and the files' sizes are checked before `attend` is called.
int run(const Program&, int argc);

}  // namespace kp::program
