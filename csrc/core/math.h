// Constants that the CPU and GPU kernels share.
#pragma once

namespace kp {

constexpr float kLog2E = 1.4426950408889634f;

}  // namespace kp

// The terms of polynomials, the constant one first. Device code cannot read a constexpr array.

// log2 of the standard normal distribution's tail beyond x >= 0: minimax, weighted by the tail. It
// keeps falling, to -infinity.
#define KP_NORMAL_LOG2_TAIL                                                             \
  -1.0f, -1.15111113f, -0.459141225f, -0.0527377576f, 0.00745477481f, -0.000458562339f, \
      -4.83316107e-05f, 1.03458915e-05f, -4.93299638e-07f

// tanh(x) / x as a ratio of two polynomials in x², which is at most KP_TANHC_MOST_SQUARE: minimax.
#define KP_TANHC_NUMERATOR 1.0f, 0.133839797f, 0.00349899544f, 2.06612521e-05f, 1.34198072e-08f
#define KP_TANHC_DENOMINATOR 1.0f, 0.467173012f, 0.025890204f, 0.000329103733f, 7.80472338e-07f
#define KP_TANHC_MOST_SQUARE 81.0f
