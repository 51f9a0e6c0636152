#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/head_rope/params.h"

namespace kp::cpu::KP_ISA {
namespace {

using Head = float[kMostRotatedHead + kBlock];

class Rotator {
 public:
  explicit Rotator(const HeadRopeParams& p) : p_(p) {
    for (int which = 0; p.q_weight && which < 2; ++which) {
      widen(weights_[which], which ? p.k_weight : p.q_weight, p.head_size);
      for (int i = 0; i < p.head_size; ++i) weights_[which][i] += p.weight_offset;
    }
    for (int pair = 0; !p.positions && pair < p.pairs; ++pair) axes_[pair] = p.axis_of(pair);
  }

  void turn(int64_t token, int64_t ahead) {
    read_angles(cos_, p_.cos, token, 1), read_angles(sin_, p_.sin, token, -1);
    for (int which = 0; which < 2; ++which) {
      const AnyHeads& heads = which ? p_.k : p_.q;
      for (int64_t head = 0; head < heads.heads.count; ++head) {
        turn_head(heads.at(token, head), heads.at(ahead, head), weights_[which]);
      }
    }
  }

 private:
  // One for each rotated element. The first of a pair's is multiplied by `sign`.
  void read_angles(Head& to, const AnyRows& from, int64_t token, float sign) {
    const int pairs = p_.pairs;
    widen(x_, from[p_.positions ? p_.positions[token] : token], pairs);
    for (int axis = 1; !p_.positions && axis < 3; ++axis) {
      widen(to, from[axis * p_.tokens + token], pairs);
      for (int i = 0; i < pairs; ++i) x_[i] = axes_[i] == axis ? to[i] : x_[i];
    }
    if (p_.is_neox) {
      for (int i = 0; i < pairs; ++i) to[i] = sign * x_[i], to[pairs + i] = x_[i];
    } else {
      for (int i = 0; i < pairs; ++i) to[2 * i] = sign * x_[i], to[2 * i + 1] = x_[i];
    }
  }

  void turn_head(AnyRow head, AnyRow next, const Head& weight) {
    const int width = p_.width(), pairs = p_.pairs;
    Block squares{};
    for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      prefetch(next + i);
      const Block x = load(head + i, span);
      squares = fma(x, x, squares);
      store(x_ + i, x);
    });
    if (p_.q_weight) {
      const float mean = sum_of_lanes(squares.a + squares.b) / width;
      const Floats inverse_root = splat(1 / __builtin_sqrtf(mean + p_.eps));
      for (int i = 0; i < width; i += kBlock) {
        store(x_ + i, load(x_ + i) * inverse_root * load(weight + i));
      }
    }
    const bool is_neox = p_.is_neox;
    const auto turned = [&](int i) KP_INLINE_LAMBDA {
      const auto x = load_vector<Floats>(x_ + i);
      if (i >= 2 * pairs) return x;
      const Ints place = lane_numbers() + i;
      const Floats partner = !is_neox        ? shuffle<Across<1>>(x, x)
                             : place < pairs ? load_vector<Floats>(x_ + i + pairs)
                                             : load_vector<Floats>(x_ + i - pairs);
      const Floats y =
          fma(x, load_vector<Floats>(cos_ + i), partner * load_vector<Floats>(sin_ + i));
      return place < 2 * pairs ? y : x;
    };
    for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      store(head + i, {turned(i), turned(i + kLanes)}, span);
    });
  }

  const HeadRopeParams& p_;
  alignas(64) Head weights_[2] = {}, cos_ = {}, sin_ = {};
  alignas(64) float room_[2 * kMostRotatedHead + kBlock] = {};  // so that any partner can be loaded
  float* const x_ = room_ + kMostRotatedHead / 2;
  int32_t axes_[kMostRotatedHead / 2];
};

}  // namespace

void head_rope(const HeadRopeParams& p, const Context&) {
  if (p.positions) {
    check_indices(p.op, "position_ids", p.positions, p.tokens, p.max_positions, Negatives::refused);
  }
  const int64_t bytes = (p.q.heads.count + p.k.heads.count) * p.width() * size_of(p.q.type);
  parallel_ranges(p.tokens, 2 * bytes, [&](int64_t begin, int64_t end) {
    const RowAhead ahead(bytes, end);
    Rotator rotator(p);
    for (int64_t token = begin; token < end; ++token) rotator.turn(token, ahead(token));
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(head_rope)
