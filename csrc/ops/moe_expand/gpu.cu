#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/moe_expand/params.h"

namespace kp::gpu {

__global__ __launch_bounds__(kSweepThreads) void gather_rows(const MoeExpandParams p) {
  for (const int64_t row : along_y(p.entries)) {
    const int64_t source = p.source_of(row);
    const bool exists = source >= 0 && source < p.tokens;
    for (const int64_t pack : along_x(divide_up(p.row_bytes, kPackBytes))) {
      const int64_t at = pack * kPackBytes, left = p.row_bytes - at;
      const auto bytes =
          exists ? load_words<4, 1>(p.input.at<char>(source) + at, left) : Pack<float>{};
      store_words<4, 1>(p.out.at<char>(row) + at, bytes.word, left);
    }
  }
}

}  // namespace kp::gpu

void kp::moe_expand_input(const MoeExpandParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("moe_expand_input", context);
  launch(gather_rows, sweep(divide_up(p.row_bytes, kPackBytes), p.entries), p);
}
