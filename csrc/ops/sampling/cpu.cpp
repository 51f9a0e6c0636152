// Nothing is sorted. A cheap floor leaves a short list of values, and bisection finds the least
// that stays.
#include <algorithm>

#include "core/arena.h"
#include "cpu/dispatch.h"
#include "cpu/simd/any_row.h"
#include "cpu/simd/math.h"
#include "cpu/threads.h"
#include "ops/sampling/params.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr float kNone = -__builtin_inff();
constexpr int kRun = 16 * kLanes;  // each lane of a run has a maximum, and each run a total

int64_t order_of(float x) {
  const auto bits = bit_cast<int32_t>(x);
  return bits < 0 ? -int64_t{bits & INT32_MAX} : bits;
}
float in_order(int64_t place) {
  return bit_cast<float>(static_cast<uint32_t>(place < 0 ? -place | 1u << 31 : place));
}

// Values, padded to whole runs with -inf.
struct List {
  float* values;
  int count;

  void pad() const { std::fill(values + count, values + round_up(count, kRun), kNone); }
  Floats at(int i) const { return load_vector<Floats>(values + i); }

  // Sums term(i), for the vector at i.
  template <typename Term>
  KP_INLINE double total(const Term& term) const {
    double all = 0;
    for (int first = 0; first < count; first += kRun) all += total_of_run(first, term);
    return all;
  }
  template <typename Term>
  static KP_INLINE float total_of_run(int first, const Term& term) {
    Block sum{};
    for (int i = first; i < first + kRun; i += kBlock) sum = sum + Block{term(i), term(i + kLanes)};
    return sum_of_lanes(sum.a + sum.b);
  }

  List at_least(float floor, float* to) const {
    List kept{to, 0};
    for (int i = 0; i < count; i += kLanes) {
      const Floats x = at(i);
      for (uint32_t lanes = lanes_set((x >= floor) & (x > kNone)); lanes; lanes &= lanes - 1) {
        to[kept.count++] = x[__builtin_ctz(lanes)];
      }
    }
    kept.pad();
    return kept;
  }

  // The least number from `floor` to `top` above which the measures add up to less than `goal`.
  template <typename Measure>
  float cut(float floor, float top, double goal, const Measure& measure) const {
    int64_t low = order_of(floor), high = order_of(top);
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      const float pivot = in_order(middle);
      const double above = total([&](int i) { return at(i) > pivot ? measure(i) : Floats{}; });
      above < goal ? high = middle : low = middle + 1;
    }
    return in_order(low);
  }
};

class Sampler {
 public:
  Sampler(const SamplingParams& p, Arena& arena)
      : p_(p),
        padded_(round_up(p.width, kRun)),
        all_{arena.take(padded_), p.width},
        maxima_{arena.take(padded_ / 16 + kRun), padded_ / 16},
        listed_(arena.take(padded_)),
        weights_(arena.take(padded_)) {}

  void run(int64_t row) {
    const auto option = [row](const AnyRows& given) {
      return given ? read_element(given[row]) : 1;
    };
    const SamplingOptions options(p_, row, option(p_.temperatures), option(p_.top_p));
    read(p_.values[row]);
    gain_ = options.gain;
    const float least = top_ > kNone ? least_kept(options) : kNone;
    if (p_.ids) return void(p_.ids[row] = draw(least, p_.uniform(row)));
    const auto filtered = [&](Floats x) {
      return x >= least ? x / options.temperature : splat(kNone);
    };
    for_blocks(p_.width, [&, out = p_.values[row]](int64_t i, auto span) KP_INLINE_LAMBDA {
      store(out + i, map(filtered, load(all_.values + i)), span);
    });
  }

 private:
  // What can never be drawn becomes -inf.
  void read(AnyRow from) {
    widen(all_.values, from, p_.width);
    all_.pad();
    const float floor = p_.are_probabilities ? 0 : kNone;
    Floats top = splat(kNone);
    for (int first = 0; first < padded_; first += kRun) {
      Floats most = splat(kNone);
      for (int i = first; i < first + kRun; i += kLanes) {
        const Floats x = all_.at(i) > floor ? all_.at(i) : splat(kNone);
        store_vector(all_.values + i, x), most = max(most, x);
      }
      store_vector(maxima_.values + first / 16, most), top = max(top, most);
    }
    maxima_.pad();
    top_ = reduce(top, max)[0];
  }

  // The best has 1, and so have those that share an infinite best.
  KP_INLINE Floats weight(Floats x) const {
    const Floats share = p_.are_probabilities ? x / top_ : exp2_bounded((x - top_) * gain_);
    return x == kNone ? Floats{} : x == top_ ? splat(1) : share;
  }

  float least_kept(const SamplingOptions& options) {
    const auto one = [](int) { return splat(1); };
    List list = all_;
    float least = kNone;
    if (options.top_k < p_.width) {
      least = maxima_.cut(kNone, top_, options.top_k, one);  // k values reach it
      list = all_.at_least(least, listed_);
      least = list.cut(least, top_, options.top_k, one);
      list = list.at_least(least, listed_);
    }
    if (!(options.top_p < 1)) return least;

    // Together, those below this floor weigh less than what top-p leaves out.
    const double total = list.total([&](int i) { return weight(list.at(i)); });
    const float lightest = (1 - options.top_p) * total / (2.0 * list.count);
    const float floor = top_ + __builtin_log2f(lightest) / gain_;
    least = floor > least ? __builtin_nextafterf(std::min(floor, top_), kNone) : least;
    list = list.at_least(least, listed_);
    for (int i = 0; i < round_up(list.count, kRun); i += kLanes) {
      store_vector(weights_ + i, weight(list.at(i)));
    }
    return list.cut(least, top_, options.top_p * total,
                    [&](int i) { return load_vector<Floats>(weights_ + i); });
  }

  int64_t draw(float least, float uniform) {
    const auto kept = [&](int i) { return all_.at(i) >= least ? weight(all_.at(i)) : Floats{}; };
    double total = 0;
    for (int run = 0; run < padded_ / kRun; ++run) {
      const bool has_any = lanes_set(maxima_.at(run * kLanes) >= least);
      total += weights_[run] = has_any ? List::total_of_run(run * kRun, kept) : 0;
    }

    // Where rounding leaves a sum short, the last that has any weight is taken.
    double left = uniform * total;
    const auto pick = [&left](const float* weights, int count) {
      int last = 0;
      for (int i = 0; i < count; ++i) {
        if (weights[i] > 0 && left < weights[last = i]) return i;
        left -= weights[i];
      }
      return left += weights[last], last;
    };
    const int first = pick(weights_, padded_ / kRun) * kRun;
    for (int i = 0; i < kRun; i += kLanes) store_vector(listed_ + i, kept(first + i));
    return first + pick(listed_, kRun);
  }

  const SamplingParams& p_;
  const int padded_;
  const List all_, maxima_;
  float *const listed_, *const weights_;
  float top_ = 0, gain_ = 0;
};

int64_t bytes_of_one(const SamplingParams& p) {
  Arena arena;
  Sampler(p, arena);
  return arena.used();
}

int64_t workers_for(const SamplingParams& p) { return std::min<int64_t>(p.rows, max_threads()); }

}  // namespace

int64_t sampling_scratch_bytes(const SamplingParams& p) { return bytes_of_one(p) * workers_for(p); }

void sampling(const SamplingParams& p, const Context& context) {
  const int64_t workers = workers_for(p), each = bytes_of_one(p);
  parallel_ranges(workers, each * p.rows / workers, [&](int64_t begin, int64_t end) {
    Arena arena(static_cast<char*>(context.scratch) + begin * each);
    Sampler sampler(p, arena);
    for (int64_t row = p.rows * begin / workers; row < p.rows * end / workers; ++row) {
      sampler.run(row);
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(sampling)
KP_CPU_DISPATCH_QUERY(sampling_scratch_bytes)
