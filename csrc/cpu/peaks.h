// Loops of nothing but multiply-adds on registers: no product can be faster than the best of them.
#pragma once

#include <cstdint>
#include <vector>

namespace kp::cpu {

struct Peak {
  const char* name;    // the operands' dtype, a space, and the instruction
  int64_t operations;  // in one turn
  void (*run)(int64_t turns);
};

// Those that this host runs.
const std::vector<Peak>& peaks();

}  // namespace kp::cpu
