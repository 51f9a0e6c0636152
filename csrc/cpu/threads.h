#pragma once

#include <cstdint>

namespace kp::cpu {

// No call uses more threads than this.
int max_threads();

namespace detail {
using RangeFunction = void (*)(const void* closure, int64_t begin, int64_t end);
void run_ranges(int64_t items, int64_t item_bytes, RangeFunction, const void* closure);
}  // namespace detail

// Calls work(begin, end) on disjoint ranges that cover [0, items), in parallel when the bytes moved
// repay waking the threads. An item's result must not depend on its range. `work` must not throw.
template <typename Work>
void parallel_ranges(int64_t items, int64_t item_bytes, const Work& work) {
  const auto call = [](const void* closure, int64_t begin, int64_t end) {
    (*static_cast<const Work*>(closure))(begin, end);
  };
  detail::run_ranges(items, item_bytes, call, &work);
}

}  // namespace kp::cpu
