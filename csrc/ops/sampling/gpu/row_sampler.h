#pragma once

#include "ops/sampling/gpu/plan.h"

namespace kp::gpu {

// A block of kThreads works on one part of a row. The passes need a thread for each digit.
template <int kThreads>
class RowSampler {
  using P = Passes;
  static constexpr float kMassOfBest = 0x1p40f;

 public:
  KP_DEVICE RowSampler(const SamplingPlan& p, int64_t row, int part)
      : p_(p),
        row_(row),
        values_(p.values[row]),
        options_(p, row, option(p.temperatures, row), option(p.top_p, row)),
        part_(part),
        first_(part * p.part_width),
        end_(least(first_ + p.part_width, p.width)) {}

  // The whole row is the shortlist.
  KP_DEVICE void run_short_row() {
    __shared__ Shortlist<kThreads> list;
    search_.top = find_top();
    list.take(values_, p_.width, hopeless());
    settle_by(list);
    if (!p_.ids) rewrite();
  }

  KP_DEVICE void run_all_passes() {
    search_.top = find_top();
    if (!settle_by_shortlist()) {
#pragma unroll 1
      for (int pass = P::after(P::kShortlists, p_); pass < P::kWeighs; pass = P::after(pass, p_)) {
        if (cuts(pass)) settle(pass, measure(pass));
      }
      if (p_.ids) draw(0, p_.width, true, 0);
    }
    if (!p_.ids) rewrite();
  }

  // In one block for a row. If that gives a shortlist, only a rewrite is left to do.
  KP_DEVICE void run_shortlist() {
    RowScratch& scratch = p_.scratch[row_];
    search_.top = top_of_parts(scratch);
    const bool is_settled = settle_by_shortlist();
    if (!is_settled) clear_digits(scratch, 1);
    if (threadIdx.x > 0) return;
    scratch.is_settled = is_settled;
    scratch.before[is_settled ? P::kEnds : P::kShortlists] = search_;
  }

  KP_DEVICE void run_one_pass() {
    RowScratch& scratch = p_.scratch[row_];
    const int own = threadIdx.x, last = p_.last_pass, pass = p_.pass;
    if (pass == P::kFindsTop) {
      if (!shortlists(p_)) clear_digits(scratch, p_.parts);
      const float top = find_top();
      if (own == 0) scratch.tops[part_] = top;
      return;
    }

    if (shortlists(p_) && scratch.is_settled) {
      if (pass < P::kEnds || p_.ids) return;
      search_ = scratch.before[pass];
    } else if (last == P::kFindsTop) {
      search_.top = top_of_parts(scratch);
    } else {
      search_ = scratch.before[last];
      if (cuts(last)) settle(last, scratch.of_digit[last - P::kTopK][digit()]);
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

  // The first thread has the highest.
  static KP_DEVICE int digit() { return P::kDigits - 1 - threadIdx.x; }
  static KP_DEVICE int shift_of(int pass) {
    return 32 - P::kDigitBits * ((pass - P::kTopK) % P::kMostPlaces + 1);
  }
  KP_DEVICE bool cuts(int pass) const {
    if (pass < P::kTopK || pass >= P::kWeighs) return false;
    return pass < P::kTopP ? options_.top_k < p_.width : options_.top_p < 1;
  }

  KP_DEVICE float hopeless() const { return p_.are_probabilities ? 0 : -kInfinity; }
  KP_DEVICE bool has_peaks() const { return kThreads == P::kThreads && shortlists(p_); }
  KP_DEVICE AnyRow peaks() const { return {values_.type, p_.peaks + row_ * p_.peak_bytes}; }

  // It fails if the row has none.
  KP_DEVICE bool settle_by_shortlist() {
    __shared__ Shortlist<kThreads> list;
    if (!has_peaks() || !list.gather(values_, p_.width, peaks(), options_.top_k)) return false;
    settle_by(list);
    return true;
  }

  // Does all but the rewrite, with the same result as the passes.
  KP_DEVICE void settle_by(Shortlist<kThreads>& list) {
    const auto weigh = [&] { return list.weigh([&](float x) { return mass_of(x); }); };
    if (options_.top_k < p_.width) {
      list.weigh([](float) { return 1; });
      search_.least = key_of(list.least_within(options_.top_k));
    }
    if (options_.top_p < 1) {
      search_.least = most(search_.least, key_of(list.least_within(goal_of_top_p(weigh()))));
    }
    if (!p_.ids) return;
    if (const Mass total = weigh()) return list.write_column_at(drawn_from(total), p_.ids[row_]);
    if (threadIdx.x == 0) p_.ids[row_] = 0;
  }

  KP_DEVICE void clear_digits(RowScratch& scratch, int blocks) const {
    for (int i = part_; i < P::kWeighs - P::kTopK; i += blocks)
      scratch.of_digit[i][threadIdx.x] = 0;
  }

  KP_DEVICE float top_of_parts(const RowScratch& scratch) const {
    const int own = threadIdx.x;
    return block_reduce(own < p_.parts ? scratch.tops[own] : -kInfinity, Max{}, -kInfinity);
  }

  // Calls visit(column, x) for eight columns at a time. What can never be drawn is -inf.
  template <typename Visit>
  KP_DEVICE void each_eight(int first, int end, int stop, int step, const Visit& visit) const {
    RawEight next = fetch(values_ + first, end - first);
#pragma unroll 1
    for (int column = first; column < stop; column += step) {
      const RawEight raw = next;
      next = fetch(values_ + (column + step), end - column - step);
      const Eight x = widen(values_.type, raw);
      visit(column, Eight::of([&](int i) {
              return column + i < end && x[i] > hopeless() ? x[i] : -kInfinity;
            }));
    }
  }

  // Peaks take shuffles, so then a team's lanes make the same number of calls.
  template <typename Visit>
  KP_DEVICE void each_eight(const Visit& visit) const {
    const int stop = has_peaks() ? round_up(end_, 8 * kTeam) : end_;
    each_eight(first_ + 8 * threadIdx.x, end_, stop, 8 * kThreads, visit);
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
    each_eight([&](int column, const Eight& x) {
      float peak = x[0];
#pragma unroll
      for (int i = 1; i < 8; ++i) peak = fmaxf(peak, x[i]);
      top = fmaxf(top, peak);
      if (!has_peaks()) return;
      peak = team_reduce(peak, Max{}, kSpanLanes);
      if (column % kSpan == 0 && column < end_) write_element(peaks() + column / kSpan, peak);
    });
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

  KP_DEVICE Mass goal_of_top_p(Mass total) const {
    return static_cast<Mass>(static_cast<float>(total) * options_.top_p) + 1;
  }

  KP_DEVICE Mass drawn_from(Mass total) const {
    const Mass steps = static_cast<uint32_t>(p_.uniform(row_) * 0x1p24f);
    return (total >> 24) * steps + ((total & 0xFFFFFF) * steps >> 24);
  }

  // The count or the mass of the values whose keys go on from the prefix with this thread's digit.
  KP_DEVICE Mass measure(int pass) const {
    // Most values share a few digits, so each has several bins. Shared memory adds only 32 bits in
    // one instruction.
    constexpr int kBins = kThreads / kTeam;
    __shared__ uint32_t low[kBins][P::kDigits + 1], high[kBins][P::kDigits + 1];
    const int shift = shift_of(pass), bin = threadIdx.x % kBins;
#pragma unroll
    for (int i = 0; i < kBins; ++i) low[i][digit()] = high[i][digit()] = 0;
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
    for (int i = 0; i < kBins; ++i) sum += low[i][digit()] | Mass{high[i][digit()]} << 32;
    return sum;
  }

  // Takes the digit of the last token whose betters measure less than the goal.
  KP_DEVICE void settle(int pass, Mass own) {
    __shared__ Search found;
    const RunningSum<Mass> sums = block_running_sum(own);
    Search& s = search_;
    if (pass == P::kTopK) s.goal = options_.top_k;
    if (pass == P::kTopP) s.goal = goal_of_top_p(sums.total);
    s.above += sums.before;
    if (s.above < s.goal && (s.above + own >= s.goal || digit() == 0)) {
      s.prefix |= static_cast<uint32_t>(digit()) << shift_of(pass);
      if ((pass - P::kTopK) % P::kMostPlaces == P::places(p_) - 1) {
        s.least = most(s.least, s.prefix), s.prefix = 0, s.above = 0;
      }
      found = s;
    }
    __syncthreads();
    s = found;
  }

  // A span that keeps nothing is not read.
  KP_DEVICE void rewrite() const {
    const auto stays = [&](float x) { return key_of(x) >= search_.least; };
    const auto keep = [&](int column, const Eight& x) {
      const auto kept = [&](int i) {
        return stays(x[i]) ? x[i] / options_.temperature : -kInfinity;
      };
      store(values_ + column, Eight::of(kept), end_ - column);
    };
    if (!has_peaks()) return each_eight(keep);
    for (int column = first_ + 8 * threadIdx.x; column < end_; column += 8 * kThreads) {
      if (stays(read_element(peaks() + column / kSpan))) {
        each_eight(column, least(column + 8, end_), column + 1, 8, keep);
      } else {
        store(values_ + column, Eight::of([](int) { return -kInfinity; }), end_ - column);
      }
    }
  }

  // Each thread has a run of the row, and its mass. Returns the thread in whose run the draw falls,
  // or -1 if nothing can be drawn. `left` becomes the mass of that run that lies before the draw.
  KP_DEVICE int choose(Mass own, bool is_whole_row, Mass& left) const {
    __shared__ int chosen;
    __shared__ Mass before;
    const RunningSum<Mass> sums = block_running_sum(own);
    if (sums.total == 0) return -1;
    if (is_whole_row) left = drawn_from(sums.total);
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
      const int lanes = end - first > 32 * kThreads ? kTeam : 1, lane = threadIdx.x % lanes;
      const int each = divide_up(end - first, kThreads / lanes);
      const int length = each > 1 ? (each + 7) & ~7 : 1,
                start = first + threadIdx.x / lanes * length;
      Mass own = 0;
      const int stop = least(start + length, end);
      each_eight(start + 8 * lane, stop, stop, 8 * lanes, [&](int, const Eight& x) {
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
  const int part_, first_, end_;
  Search search_{};
};

}  // namespace kp::gpu
