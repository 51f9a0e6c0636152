// Attention on an H100. Two groups of four warps multiply with wgmma, so that one's softmax can run
// beside the other's products. A third group fetches.
#ifdef KP_HOPPER
#include "ops/attention/gpu/cuda/stages.h"
#include "ops/attention/gpu/kernels.h"
#include "ops/attention/gpu/warp_rows.h"

namespace kp::gpu {

template <int kHead, int kValue>
struct GroupShape {
  static constexpr int kHeadSize = kHead, kValueSize = kValue;
  static constexpr int kGroups = 2, kThreads = (kGroups + 1) * kGroupThreads;

  // In MLA the value is part of the key. Its 512 sums do not fit one group's registers, so there
  // the groups share their rows and divide the columns.
  static constexpr bool kIsLatent = kValue > 256;
  static constexpr int kColumnWarps = kIsLatent ? kGroups : 1, kWarpColumns = kValue / kColumnWarps;
  static constexpr int kWarpRows = 16, kRows = kGroups / kColumnWarps * kGroupRows;

  // As many keys as shared memory holds.
  static constexpr int kStages = kIsLatent ? 4 : 3;
  static constexpr int kKeys = kHead <= 128 ? 128 : kHead <= 192 ? 64 : kIsLatent ? 32 : 48;
};

template <typename T, typename S>
struct WarpOfGroup : Warp<T, S> {
  static KP_DEVICE int first_row() { return threadIdx.x / kTeam * S::kWarpRows % S::kRows; }
  static KP_DEVICE int row(int i) { return first_row() + i * 8 + threadIdx.x % kTeam / 4; }

  // A row's four lanes would write half a sector with a pair each, so neighbours trade pairs.
  static constexpr int kRun = 4;
  static KP_DEVICE void make_runs(float (&sums)[S::kWarpColumns / 4]) {
    const bool is_odd = threadIdx.x % 2;
#pragma unroll
    for (int j = 0; j < S::kWarpColumns / 8; ++j) {
      float &low = sums[j / 2 * kRun + j % 2], &high = sums[j / 2 * kRun + j % 2 + 2];
      const float got = shuffle_xor(is_odd ? low : high, 1);
      low = is_odd ? got : low, high = is_odd ? high : got;
    }
  }
  // Of a sum, once the runs are made.
  static KP_DEVICE int column(int j) {
    const int first = threadIdx.x / kGroupThreads % S::kColumnWarps * S::kWarpColumns;
    return first + j / kRun * 16 + threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * kRun + j % kRun;
  }
};

template <typename S>
struct GroupShared {
  SwizzledTile<S::kRows, S::kHeadSize> q;
  Stages<S> stages;
  Work work;
};

template <typename T, typename S>
class Group {
  static constexpr int kStages = S::kStages;
  using Keys = typename Stages<S>::Tile;

 public:
  KP_DEVICE Group(GroupShared<S>& shared, int index, bool takes_turns)
      : shared_(shared), index_(index), takes_turns_(takes_turns) {}

  KP_DEVICE void attend(const Plan& p, int tiles) {
    if (tiles > 0) {
      load_queries(p);
      shared_.stages.full[0].wait_for(0);
      if (index_ == 1) pass_turn();
      begin(), start_scores(0), finish();
#pragma unroll 1
      for (int next = 1; next < tiles; ++next) {
        const int stage = (next - 1) % kStages;
        weigh(p, stage);
        shared_.stages.full[next % kStages].wait_for(next / kStages);
        begin(), start_sums(stage), start_scores(next % kStages), finish();
        shared_.stages.empty[stage].arrive();
      }
      weigh(p, (tiles - 1) % kStages);
      begin(), start_sums((tiles - 1) % kStages), finish(index_ == 0);
    }
    WarpOfGroup<T, S>::make_runs(rows_.sums[0]), WarpOfGroup<T, S>::make_runs(rows_.sums[1]);
    rows_.write(p, shared_.work);
  }

 private:
  KP_DEVICE void load_queries(const Plan& p) {
    const Work& work = shared_.work;
    const int first = WarpOfGroup<T, S>::first_row(), row = first + threadIdx.x % S::kWarpRows;
    const char* const own = row < work.rows ? work.row(row).in<char>(p.q) : nullptr;
    const unsigned lanes = S::kIsLatent ? 0xFF << 8 * index_ : 0xFFFF;
    start_rows(shared_.q, first, lanes, own, p.qk_aligned, 0, S::kHeadSize);
    finish_rows(), sync_groups(index_ / S::kColumnWarps, S::kColumnWarps);
  }

  // Left alone, the groups would multiply at the same time, and then both leave the tensor cores
  // idle. So they take turns.
  KP_DEVICE void pass_turn() const {
    if (takes_turns_) arrive_for_groups(S::kGroups + 1 - index_, S::kGroups);
  }
  KP_DEVICE void begin() {
    if (takes_turns_) sync_groups(S::kGroups + index_, S::kGroups);
    pin(rows_.scores), pin(rows_.sums), begin_products();
  }
  KP_DEVICE void finish(bool has_next_turn = true) {
    commit_products();
    if (has_next_turn) pass_turn();
    await_products(), pin(rows_.scores), pin(rows_.sums);
  }

  KP_DEVICE void start_scores(int stage) {
    using Queries = decltype(shared_.q);
    uint64_t queries = shared_.q.descriptor() + Queries::offset(index_ * kGroupRows % S::kRows, 0);
    const uint64_t keys = shared_.stages.tiles[stage].descriptor();
    asm volatile("" : "+l"(queries));  // or each step's is kept in registers between tiles
    const auto multiply = [&](auto adds, int column) {
      multiply_rows<T, S::kKeys, adds>(rows_.scores[0], rows_.scores[1],
                                       queries + Queries::offset(0, column),
                                       keys + Keys::offset(0, column));
    };
    multiply(std::false_type{}, 0);
#pragma unroll
    for (int column = 16; column < S::kHeadSize; column += 16) multiply(std::true_type{}, column);
  }

  KP_DEVICE void weigh(const Plan& p, int stage) {
    rows_.scale_and_mask(p, shared_.stages.seen_by[stage], shared_.work.rows);
    rows_.weigh(p.factors.gain);
#pragma unroll
    for (int i = 0; i < S::kKeys / 4; ++i) {
      const float* pair = rows_.scores[i % 2] + (i & ~1);
      uint32_t& word = weights_[i / 4].word[i % 4] = T::pair(pair[0], pair[1]);
      asm volatile("" : "+r"(word));  // or it is rounded between two wgmma
    }
  }

  KP_DEVICE void start_sums(int stage) {
    const uint64_t values = shared_.stages.tiles[stage].descriptor() +
                            Keys::offset(0, S::kIsLatent ? index_ * S::kWarpColumns : S::kHeadSize);
#pragma unroll
    for (int key = 0; key < S::kKeys; key += 16) {
#pragma unroll
      for (int column = 0; column < S::kWarpColumns; column += 64) {
        multiply_slab<T>(rows_.sums[0] + column / 4, rows_.sums[1] + column / 4, weights_[key / 16],
                         values + Keys::offset(key, column));
      }
    }
  }

  GroupShared<S>& shared_;
  const int index_;
  const bool takes_turns_;
  WarpRows<T, S, WarpOfGroup<T, S>> rows_;
  Pack<Half> weights_[S::kKeys / 16];
};

template <typename T, typename S>
__global__ __launch_bounds__(S::kThreads,
                             1) void attend_in_warpgroups(const __grid_constant__ MappedPlan p) {
  extern __shared__ __align__(1024) char swizzled[];
  auto& shared = *reinterpret_cast<GroupShared<S>*>(swizzled);
  const Work& work = shared.work;
  if (p.splits > 1) let_next_launch_start();
  if (threadIdx.x == 0) {
    shared.work.template find<S::kKeys, kBoxKeys>(p);
    shared.stages.set_up((S::kIsLatent || work.rows > kGroupRows ? 2 : 1) * kGroupThreads / kTeam);
  }
  __syncthreads();
  if (work.rows == 0) return;

  const int group = group_index();
  const int tiles = divide_up(work.end - work.begin, S::kKeys);
  if (group == S::kGroups) {
    give_up_registers<56>();
    if (threadIdx.x % kGroupThreads / kTeam >= Stages<S>::kFetchingWarps) return;
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) shared.stages.fetch(p, work, tile);
  } else {
    take_registers<224>();
    if (group * kGroupRows % S::kRows < work.rows)
      Group<T, S>(shared, group, S::kIsLatent || work.rows > kGroupRows).attend(p, tiles);
  }
}

template <typename T, int kHeadSize, int kValueSize>
AttentionKernel group_kernel() {
  using S = GroupShape<kHeadSize, kValueSize>;
  static_assert(sizeof(GroupShared<S>) <= 227 << 10);
  const auto start = [](const Plan& plan, const Launcher& launch, int64_t blocks,
                        Geometry geometry) {
    MappedPlan(plan, S::kIsLatent).run(launch, attend_in_warpgroups<T, S>, blocks, geometry);
  };
  return {nullptr, S::kRows, S::kThreads, 1, sizeof(GroupShared<S>), start};
}

template <typename T>
AttentionKernel group_kernel_for(const AttentionParams& p) {
  const auto is = [&](int head, int value) { return p.head_size == head && p.value_size == value; };
  const bool is_latent = p.k.data == p.v.data && p.k.outer == p.v.outer && p.k.token == p.v.token &&
                         (p.k.head == p.v.head || p.kv_heads == 1);
  if (is(576, 512) && is_latent) return group_kernel<T, 576, 512>();
  if (usual_rows(p) < kGroupRows) return {};
  if (is(64, 64)) return group_kernel<T, 64, 64>();
  if (is(128, 128)) return group_kernel<T, 128, 128>();
  if (is(192, 128)) return group_kernel<T, 192, 128>();
  if (is(192, 192)) return group_kernel<T, 192, 192>();
  if (is(256, 256)) return group_kernel<T, 256, 256>();
  return {};
}

AttentionKernel warpgroup_attention(const AttentionParams& p) {
  if (size_of(p.kv_type()) != sizeof(Half) || p.v_column_stride != sizeof(Half)) return {};
  return p.dtype == Float::fp16 ? group_kernel_for<Half>(p) : group_kernel_for<BFloat>(p);
}

}  // namespace kp::gpu
#endif
