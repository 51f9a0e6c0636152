#include "cpu/threads.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <vector>

int kp::cpu::max_threads() { return omp_get_max_threads(); }

namespace kp::cpu::detail {
namespace {

constexpr int64_t kLeastBytesPerThread = 64 << 10;
constexpr int64_t kLeastPieceBytes = 2 << 20, kMostPiecesEach = 32;

// A forked child inherits libgomp's record of its threads but not the threads, and would wait for
// them forever. Ending them before the fork lets both processes start new ones. The function is
// looked up because some torch wheels bring a libgomp from before OpenMP 5.
[[maybe_unused]] const int kForkHandler = [] {
  static const auto pause =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  constexpr int kSoft = 1;
  return pause ? pthread_atfork([] { pause(kSoft); }, nullptr, nullptr) : 0;
}();

// A thread starts on its own share, whose memory is likely to be near it, and then takes the pieces
// that are left of the others: one core may be slower than the rest, or have another job.
void run_pieces(int64_t items, int64_t shares, int64_t pieces_each, RangeFunction work,
                const void* closure) {
  std::vector<std::atomic<int>> taken(shares);
  const int64_t pieces = shares * pieces_each;
#pragma omp parallel
  for (int64_t i = 0, own = omp_get_thread_num(); own < shares && i < shares; ++i) {
    const int64_t share = (own + i) % shares;
    while (taken[share] < pieces_each) {
      const int64_t turn = taken[share]++, piece = share * pieces_each + turn;
      if (turn < pieces_each) work(closure, items * piece / pieces, items * (piece + 1) / pieces);
    }
  }
}

}  // namespace

void run_ranges(int64_t items, int64_t item_bytes, RangeFunction work, const void* closure) {
  const int64_t useful = std::min(items, items * item_bytes / kLeastBytesPerThread);
  if (useful <= 1) return work(closure, 0, items);

  const int64_t shares = std::min<int64_t>(useful, max_threads());
  const int64_t pieces = std::min(items, items * item_bytes / kLeastPieceBytes);
  if (shares > 1 && pieces >= 2 * shares) {
    return run_pieces(items, shares, std::min(pieces / shares, kMostPiecesEach), work, closure);
  }

  // The team keeps its size, since libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel
  {
    const int64_t threads = std::min<int64_t>(useful, omp_get_num_threads());
    const int64_t thread = omp_get_thread_num();
    if (thread < threads) work(closure, items * thread / threads, items * (thread + 1) / threads);
  }
}

}  // namespace kp::cpu::detail
