// Nothing is sorted: each pass over a row finds a few more bits of the least value that stays.
// Weights are whole numbers, so their sums are exact in any order.
//
// With many rows, a block takes one through all its passes. With few, a row is cut into parts, and
// each pass is a launch that leaves its sums in the scratch for the next.
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/sampling/params.h"

namespace kp::gpu {

constexpr int kMostParts = 128, kMostNarrowWidth = 256;

using Mass = unsigned long long;
constexpr float kMassOfBest = 0x1p40f;

// A block has a thread for each digit, so narrow rows get small digits.
template <int kBits>
struct Passes {
  static constexpr int kDigitBits = kBits, kDigits = 1 << kBits, kMostPlaces = 32 / kBits;
  static constexpr int kThreads = most(kDigits, kTeam);

  // In order. Top-k and top-p have one for each place of a key.
  static constexpr int kFindsTop = 0, kTopK = 1, kTopP = kTopK + kMostPlaces;
  static constexpr int kWeighs = kTopP + kMostPlaces, kEnds = kWeighs + 1;

  static KP_INLINE int places(const SamplingParams& p) {
    return 8 * size_of(p.values.type) / kBits;
  }

  // It leaves out those that no row needs. A temperature of 0 and a top-p of 0 mean a top-k of 1.
  static KP_INLINE int after(int it, const SamplingParams& p) {
    ++it;
    if (it == kTopK + places(p)) it = kTopP;
    if (it == kTopK && !p.top_k && !p.top_p && !p.temperatures) it = kTopP;
    if (it == kTopP + places(p) || (it == kTopP && !p.top_p)) it = kWeighs;
    return it == kWeighs && !p.ids ? kEnds : it;
  }
};
using Wide = Passes<8>;
using Narrow = Passes<4>;

// What is known of a row after a pass.
struct Search {
  float top;
  uint32_t least;    // of the keys that stay
  uint32_t prefix;   // of the key that is being looked for
  Mass above, goal;  // its betters measure less than the goal
};

struct RowScratch {
  Mass of_digit[Wide::kWeighs - Wide::kTopK][Wide::kDigits], of_part[kMostParts];
  float tops[kMostParts];
  Search before[Wide::kEnds];  // each pass
};

struct SamplingPlan : SamplingParams {
  int parts, part_width;
  RowScratch* scratch;
  int last_pass, pass;  // of the launch before, and of this one

  SamplingPlan(const SamplingParams& p, void* memory)
      : SamplingParams(p),
        scratch(static_cast<RowScratch*>(memory)),
        last_pass(-1),
        pass(Wide::kFindsTop) {
    constexpr int64_t kBlocksToFill = 512, kAtOnce = 8 * Wide::kThreads;
    const int64_t wanted =
        least<int64_t>(divide_up(kBlocksToFill, most<int64_t>(rows, 1)), kMostParts);
    part_width = most(divide_up(width, wanted * kAtOnce), int64_t{1}) * kAtOnce;
    parts = most<int64_t>(divide_up(width, part_width), 1);
  }
};

template <typename P>
class RowSampler {
 public:
  KP_DEVICE RowSampler(const SamplingPlan& p, int64_t row, int part)
      : p_(p),
        row_(row),
        values_(p.values[row]),
        options_(p, row, option(p.temperatures, row), option(p.top_p, row)),
        part_(part) {}

  KP_DEVICE void run_all_passes() {
    search_.top = find_top();
#pragma unroll 1
    for (int pass = P::after(P::kFindsTop, p_); pass < P::kWeighs; pass = P::after(pass, p_)) {
      if (cuts(pass)) settle(pass, measure(pass));
    }
    p_.ids ? draw(0, p_.width, true, 0) : rewrite();
  }

  KP_DEVICE void run_one_pass() {
    RowScratch& scratch = p_.scratch[row_];
    const int own = threadIdx.x, last = p_.last_pass, pass = p_.pass;
    if (pass == P::kFindsTop) {
      for (int i = part_; i < P::kWeighs - P::kTopK; i += p_.parts) scratch.of_digit[i][own] = 0;
      const float top = find_top();
      if (own == 0) scratch.tops[part_] = top;
      return;
    }

    if (last == P::kFindsTop) {
      search_.top =
          block_reduce(own < p_.parts ? scratch.tops[own] : -kInfinity, Max{}, -kInfinity);
    } else {
      search_ = scratch.before[last];
      if (last < P::kWeighs && cuts(last)) settle(last, scratch.of_digit[last - P::kTopK][digit()]);
    }
    if (pass == P::kEnds) return p_.ids ? draw_from_parts(scratch.of_part) : rewrite();

    if (part_ == 0 && own == 0) scratch.before[pass] = search_;
    if (pass == P::kWeighs) {
      Mass mass = 0;
      each([&](float x) { mass += mass_of(x); });
      mass = block_reduce(mass, Sum{}, Mass{});
      if (own == 0) scratch.of_part[part_] = mass;
    } else if (cuts(pass)) {
      if (const Mass sum = measure(pass))
        atomicAdd(&scratch.of_digit[pass - P::kTopK][digit()], sum);
    }
  }

 private:
  static KP_DEVICE float option(const AnyRows& given, int64_t row) {
    return given ? read_element(given[row]) : 1;
  }

  // The first thread has the highest. It is negative for a thread that has none.
  static KP_DEVICE int digit() { return P::kDigits - 1 - threadIdx.x; }
  static KP_DEVICE int shift_of(int pass) {
    return 32 - P::kDigitBits * ((pass - P::kTopK) % P::kMostPlaces + 1);
  }
  KP_DEVICE bool cuts(int pass) const {
    return pass < P::kTopP ? options_.top_k < p_.width : options_.top_p < 1;
  }

  // Calls visit(column, x) for eight columns at a time. What can never be drawn is -inf.
  template <typename Visit>
  KP_DEVICE void each_eight(int first, int end, int step, const Visit& visit) const {
    const float floor = p_.are_probabilities ? 0 : -kInfinity;
    RawEight next = fetch(values_ + first, end - first);
#pragma unroll 1
    for (int column = first; column < end; column += step) {
      const RawEight raw = next;
      next = fetch(values_ + (column + step), end - column - step);
      const Eight x = widen(values_.type, raw);
      visit(column,
            Eight::of([&](int i) { return column + i < end && x[i] > floor ? x[i] : -kInfinity; }));
    }
  }

  template <typename Visit>
  KP_DEVICE void each_eight(const Visit& visit) const {
    const int first = part_ * p_.part_width, end = least(first + p_.part_width, p_.width);
    each_eight(first + 8 * threadIdx.x, end, 8 * P::kThreads, visit);
  }

  template <typename Visit>
  KP_DEVICE void each(const Visit& visit) const {
    each_eight([&](int, const Eight& x) {
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(x[i]);
    });
  }

  KP_DEVICE float find_top() const {
    float top = -kInfinity;
    each([&](float x) { top = fmaxf(top, x); });
    return block_reduce(top, Max{}, -kInfinity);
  }

  // A value's bits in its own type, at the top of a number that orders as the values do.
  KP_DEVICE uint32_t key_of(float x) const {
    const uint32_t bits = values_.type == Float::fp16 ? Half::pair(0, x) : __float_as_uint(x);
    const uint32_t size = bits & INT32_MAX;
    return x < 0 ? 0x80000000 - size : 0x80000000 + size;
  }

  KP_DEVICE Mass mass_of(float x) const {
    if (x == -kInfinity || key_of(x) < search_.least) return 0;
    const float top = search_.top;
    const float share = p_.are_probabilities ? x / top : fast_exp2((x - top) * options_.gain);
    return static_cast<Mass>((x == top ? 1 : fmaxf(share, 0)) * kMassOfBest);
  }

  // The count or the mass of the values whose keys go on from the prefix with this thread's digit.
  KP_DEVICE Mass measure(int pass) const {
    // Most values share a few digits, so each has several bins. Shared memory adds only 32 bits in
    // one instruction.
    constexpr int kBins = P::kThreads / kTeam;
    __shared__ uint32_t low[kBins][P::kDigits + 1], high[kBins][P::kDigits + 1];
    const int shift = shift_of(pass), bin = threadIdx.x % kBins;
#pragma unroll
    for (int i = 0; i < kBins && digit() >= 0; ++i) low[i][digit()] = high[i][digit()] = 0;
    __syncthreads();
    each([&](float x) {
      const uint32_t its = (key_of(x) ^ search_.prefix) >> shift;
      if (its >= P::kDigits || x == -kInfinity) return;
      if (pass < P::kTopP) return void(atomicAdd(&low[bin][its], 1u));
      const Mass mass = mass_of(x);
      if (!mass) return;
      const uint32_t part = mass, carries = atomicAdd(&low[bin][its], part) + part < part;
      if (const uint32_t rest = (mass >> 32) + carries) atomicAdd(&high[bin][its], rest);
    });
    __syncthreads();
    Mass sum = 0;
#pragma unroll
    for (int i = 0; i < kBins && digit() >= 0; ++i)
      sum += low[i][digit()] | Mass{high[i][digit()]} << 32;
    return sum;
  }

  // Takes the digit of the last token whose betters measure less than the goal.
  KP_DEVICE void settle(int pass, Mass own) {
    __shared__ Search found;
    const RunningSum<Mass> sums = block_running_sum(own);
    Search& s = search_;
    if (pass == P::kTopK) s.goal = options_.top_k;
    if (pass == P::kTopP)
      s.goal = static_cast<Mass>(static_cast<float>(sums.total) * options_.top_p) + 1;
    s.above += sums.before;
    if (digit() >= 0 && s.above < s.goal && (s.above + own >= s.goal || digit() == 0)) {
      s.prefix |= static_cast<uint32_t>(digit()) << shift_of(pass);
      if ((pass - P::kTopK) % P::kMostPlaces == P::places(p_) - 1) {
        s.least = most(s.least, s.prefix), s.prefix = 0, s.above = 0;
      }
      found = s;
    }
    __syncthreads();
    s = found;
  }

  KP_DEVICE void rewrite() const {
    each_eight([&](int column, const Eight& x) {
      const auto kept = [&](int i) {
        return key_of(x[i]) >= search_.least ? x[i] / options_.temperature : -kInfinity;
      };
      store(values_ + column, Eight::of(kept), p_.width - column);
    });
  }

  // Each thread has a run of the row, and its mass. Returns the thread in whose run the draw falls,
  // or -1 if nothing can be drawn. `left` becomes the mass of that run that lies before the draw.
  KP_DEVICE int choose(Mass own, bool is_whole_row, Mass& left) const {
    __shared__ int chosen;
    __shared__ Mass before;
    const RunningSum<Mass> sums = block_running_sum(own);
    if (sums.total == 0) return -1;
    if (is_whole_row) {
      const Mass steps = static_cast<uint32_t>(p_.uniform(row_) * 0x1p24f);
      left = (sums.total >> 24) * steps + ((sums.total & 0xFFFFFF) * steps >> 24);
    }
    if (sums.before <= left && left - sums.before < own) chosen = threadIdx.x, before = sums.before;
    __syncthreads();
    return left -= before, chosen;
  }

  KP_DEVICE void draw_from_parts(const Mass* masses) const {
    Mass left = 0;
    const int part =
        choose(static_cast<int>(threadIdx.x) < p_.parts ? masses[threadIdx.x] : 0, true, left);
    const int first = most(part, 0) * p_.part_width;
    draw(first, part < 0 ? 0 : least(first + p_.part_width, p_.width), false, left);
  }

  // The run in which the draw falls is cut up again and again: among teams while it is long, so
  // that their loads are whole, and then among threads.
  KP_DEVICE void draw(int first, int end, bool is_whole_row, Mass left) const {
#pragma unroll 1
    for (; end - first > 1; is_whole_row = false) {
      const int lanes = end - first > 32 * P::kThreads ? kTeam : 1, lane = threadIdx.x % lanes;
      const int each = divide_up(end - first, P::kThreads / lanes);
      const int length = each > 1 ? (each + 7) & ~7 : 1,
                start = first + threadIdx.x / lanes * length;
      Mass own = 0;
      each_eight(start + 8 * lane, least(start + length, end), 8 * lanes, [&](int, const Eight& x) {
#pragma unroll
        for (int i = 0; i < 8; ++i) own += mass_of(x[i]);
      });
      own = team_reduce(own, Sum{}, lanes);
      const int chosen = choose(lane == 0 ? own : 0, is_whole_row, left);
      if (chosen < 0) break;
      first += chosen / lanes * length, end = least(first + length, end);
    }
    if (threadIdx.x == 0) p_.ids[row_] = first;
  }

  const SamplingPlan& p_;
  const int64_t row_;
  const AnyRow values_;
  const SamplingOptions options_;
  const int part_;
  Search search_{};
};

template <typename P>
__global__ __launch_bounds__(P::kThreads) void sample_rows(const SamplingPlan p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x)
    RowSampler<P>(p, row, 0).run_all_passes();
}

__global__ __launch_bounds__(Wide::kThreads) void pass_over_parts(const SamplingPlan p) {
  follow_earlier_launch();
  RowSampler<Wide>(p, blockIdx.y, blockIdx.x).run_one_pass();
}

}  // namespace kp::gpu

int64_t kp::sampling_scratch_bytes(const SamplingParams& p) {
  return gpu::SamplingPlan(p, nullptr).parts > 1 ? p.rows * sizeof(gpu::RowScratch) : 0;
}

void kp::sampling(const SamplingParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  SamplingPlan plan(p, context.scratch);
  if (p.width <= kMostNarrowWidth)
    return launch(sample_rows<Narrow>, {blocks_for(p.rows, 1), Narrow::kThreads}, plan);
  if (plan.parts == 1)
    return launch(sample_rows<Wide>, {blocks_for(p.rows, 1), Wide::kThreads}, plan);
  for (; plan.pass <= Wide::kEnds;
       plan.last_pass = plan.pass, plan.pass = Wide::after(plan.pass, p)) {
    const bool draws = plan.pass == Wide::kEnds && p.ids;
    const Geometry geometry{dim3(draws ? 1 : plan.parts, p.rows), Wide::kThreads};
    launch(pass_over_parts, plan.pass == Wide::kFindsTop ? geometry : following(geometry), plan);
  }
}
