// A block takes a row, and nothing is sorted: each pass over the row finds four more bits of the
// least value that stays. Weights are whole numbers, so their sums are exact in any order.
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/sampling/params.h"

namespace kp::gpu {

constexpr int kSamplingThreads = 1024, kDigitBits = 4, kDigits = 1 << kDigitBits;

using Mass = unsigned long long;
constexpr float kMassOfBest = 0x1p40f;

class RowSampler {
 public:
  KP_DEVICE RowSampler(const SamplingParams& p, int64_t row)
      : p_(p),
        row_(row),
        values_(p.values[row]),
        options_(p, row, option(p.temperatures, row), option(p.top_p, row)) {}

  KP_DEVICE void run() {
    float top = -kInfinity;
    each([&](float x) { top = fmaxf(top, x); });
    top_ = block_reduce(top, Max{}, -kInfinity);
#pragma unroll 1
    for (int by_mass = 0; by_mass < 2; ++by_mass) {
      if (by_mass ? options_.top_p < 1 : options_.top_k < p_.width) cut(by_mass);
    }
    p_.ids ? draw() : rewrite();
  }

 private:
  static KP_DEVICE float option(const AnyRows& given, int64_t row) {
    return given ? read_element(given[row]) : 1;
  }

  // What can never be drawn is -inf.
  KP_DEVICE Eight read(int column, int end) const {
    const Eight x = load(values_ + column, end - column);
    const float floor = p_.are_probabilities ? 0 : -kInfinity;
    return Eight::of([&](int i) { return column + i < end && x[i] > floor ? x[i] : -kInfinity; });
  }

  template <typename Visit>
  KP_DEVICE void each(const Visit& visit) const {
#pragma unroll 1
    for (int column = 8 * threadIdx.x; column < p_.width; column += 8 * blockDim.x) {
      const Eight x = read(column, p_.width);
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(x[i]);
    }
  }

  // A value's bits in its own type, at the top of a number that orders as the values do.
  KP_DEVICE uint32_t key_of(float x) const {
    const uint32_t bits = values_.type == Float::fp16 ? Half::pair(0, x) : __float_as_uint(x);
    const uint32_t size = bits & INT32_MAX;
    return x < 0 ? 0x80000000 - size : 0x80000000 + size;
  }

  KP_DEVICE Mass mass_of(float x) const {
    if (x == -kInfinity || key_of(x) < least_) return 0;
    const float share = p_.are_probabilities ? x / top_ : fast_exp2((x - top_) * options_.gain);
    return static_cast<Mass>((x == top_ ? 1 : fmaxf(share, 0)) * kMassOfBest);
  }

  // Raises least_ to the key of the last token whose betters measure less than the goal.
  KP_DEVICE void cut(bool by_mass) {
    __shared__ Mass bins[kDigits][kTeam];  // a column for each lane, so that lanes never collide
    const int lane = threadIdx.x % kTeam, last_shift = values_.type == Float::fp32 ? 0 : 16;
    uint32_t prefix = 0;
    Mass above = 0, goal = options_.top_k;
#pragma unroll 1
    for (int shift = 32 - kDigitBits; shift >= last_shift; shift -= kDigitBits) {
      for (int i = threadIdx.x; i < kDigits * kTeam; i += blockDim.x) bins[i / kTeam][lane] = 0;
      __syncthreads();
      each([&](float x) {
        const uint32_t digit = (key_of(x) ^ prefix) >> shift;
        if (digit >= kDigits || x == -kInfinity) return;
        if (const Mass measure = by_mass ? mass_of(x) : 1) atomicAdd(&bins[digit][lane], measure);
      });
      __syncthreads();
      Mass own = 0;  // of digit `lane`
#pragma unroll 4
      for (int i = 0; lane < kDigits && i < kTeam; ++i) own += bins[lane][(i + lane) % kTeam];
      __syncthreads();
      if (by_mass && shift == 32 - kDigitBits) {
        goal = static_cast<Mass>(static_cast<float>(team_reduce(own, Sum{})) * options_.top_p) + 1;
      }
      int digit = kDigits - 1;
#pragma unroll 1
      for (Mass next; digit > 0 && above + (next = shuffle(own, digit)) < goal; --digit) {
        above += next;
      }
      prefix |= static_cast<uint32_t>(digit) << shift;
    }
    least_ = most(least_, prefix);
  }

  KP_DEVICE void rewrite() const {
#pragma unroll 1
    for (int column = 8 * threadIdx.x; column < p_.width; column += 8 * blockDim.x) {
      const Eight x = read(column, p_.width);
      const auto kept = [&](int i) {
        return key_of(x[i]) >= least_ ? x[i] / options_.temperature : -kInfinity;
      };
      store(values_ + column, Eight::of(kept), p_.width - column);
    }
  }

  // Each team sums a run of the row. The run in which the draw falls is then cut up in the same
  // way.
  KP_DEVICE void draw() const {
    __shared__ Mass totals[kSamplingThreads / kTeam];
    const int lane = threadIdx.x % kTeam, team = threadIdx.x / kTeam, teams = blockDim.x / kTeam;
    int first = 0, end = p_.width;
    Mass left = 0;
#pragma unroll 1
    for (bool is_whole = true; end - first > 1; is_whole = false) {
      const int each = divide_up(end - first, teams), length = each > 8 ? (each + 7) & ~7 : each;
      const int own_end = least(first + (team + 1) * length, end);
      Mass own = 0;
#pragma unroll 1
      for (int column = first + team * length + 8 * lane; column < own_end; column += 8 * kTeam) {
        const Eight x = read(column, own_end);
#pragma unroll
        for (int i = 0; i < 8; ++i) own += mass_of(x[i]);
      }
      own = team_reduce(own, Sum{});
      if (lane == 0) totals[team] = own;
      __syncthreads();
      if (is_whole) {
        const Mass total = team_reduce(lane < teams ? totals[lane] : 0, Sum{});
        if (total == 0) end = 0;
        const Mass steps = static_cast<uint32_t>(p_.uniform(row_) * 0x1p24f);
        left = (total >> 24) * steps + ((total & 0xFFFFFF) * steps >> 24);
      }
      int chosen = 0;
      for (; end > 0 && chosen < teams - 1 && left >= totals[chosen]; ++chosen)
        left -= totals[chosen];
      first += chosen * length, end = least(first + length, end);
      __syncthreads();
    }
    if (threadIdx.x == 0) p_.ids[row_] = first;
  }

  const SamplingParams& p_;
  const int64_t row_;
  const AnyRow values_;
  const SamplingOptions options_;
  float top_ = 0;
  uint32_t least_ = 0;
};

__global__ __launch_bounds__(kSamplingThreads) void sample_rows(const SamplingParams p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) RowSampler(p, row).run();
}

}  // namespace kp::gpu

int64_t kp::sampling_scratch_bytes(const SamplingParams&) { return 0; }

void kp::sampling(const SamplingParams& p, const Context& context) {
  using namespace gpu;
  const unsigned threads = most(lanes_for(p.width / 32, kSamplingThreads), 2u * kTeam);
  Launcher(p.op, context)(sample_rows, {blocks_for(p.rows, 1), threads}, p);
}
