// Some tokens of one group, times some rows of its weights.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "cpu/matrix/core.h"
#include "ops/products/cpu/formats.h"

namespace kp::cpu::KP_ISA {

constexpr int kFewTokens = 3;  // up to this many, reading the weights costs more than the products
constexpr int kTaskTokens = 192, kTaskRows = 512;

// Its sums are [token][kTaskRows]. With a gating, the gates fill the first half and the ups the
// rest.
struct ProductTask {
  const GroupGemmParams& p;
  int64_t group, first_token, first_column;
  int tokens, columns;

  static int most_columns(const GroupGemmParams& p) { return p.gating ? kTaskRows / 2 : kTaskRows; }

  // The row of the weights that gives a sum. One past the last column repeats it.
  int64_t weight_row(int sum) const {
    const int column = std::min(sum % most_columns(p), columns - 1);
    return p.gating.row_of(first_column + column, sum >= most_columns(p));
  }

  // The first sum of the next run of `step`, or kTaskRows after the last.
  int next_run(int sum, int step) const {
    const int each = most_columns(p), next = sum % each + step;
    return sum / each * each + (next < columns ? next : each);
  }
};

// The two ways to the sums. Each takes what it needs from `arena`, as the function before it
// measures.
int64_t dots_bytes(const GroupGemmParams&);
void multiply_by_dots(const ProductTask&, float* sums, Arena arena);
int64_t panels_bytes(const GroupGemmParams&);
void multiply_in_panels(const ProductTask&, float* sums, Arena arena);

}  // namespace kp::cpu::KP_ISA
