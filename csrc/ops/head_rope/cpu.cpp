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
  explicit Rotator(const HeadRopeParams& p)
      : p_(p), has_whole_halves_(p.is_neox && p.pairs % kBlock == 0) {
    for (int which = 0; p.q_weight && which < 2; ++which) {
      widen(weights_[which], which ? p.k_weight : p.q_weight, p.head_size);
      for (int i = 0; i < p.head_size; ++i) weights_[which][i] += p.weight_offset;
      put_in_order_of_heads(weights_[which], p.head_size);
    }
    for (int pair = 0; !p.positions && pair < p.pairs; ++pair) axes_[pair] = p.axis_of(pair);
  }

  void turn(int64_t token, int64_t ahead) {
    read_angles(cos_, p_.cos, token, 1), read_angles(sin_, p_.sin, token, -1);
    for (int which = 0; which < 2; ++which) {
      const AnyHeads& heads = which ? p_.k : p_.q;
      for (int64_t head = 0; head < heads.heads.count; ++head) {
        const AnyRow own = heads.at(token, head), next = heads.at(ahead, head);
        if (!has_whole_halves_) {
          turn_any_head(own, next, weights_[which]);
          continue;
        }
        with_type(own.type, [&](auto element) KP_INLINE_LAMBDA {
          turn_halves(reinterpret_cast<decltype(element)*>(own.data), next.data, weights_[which]);
        });
      }
    }
  }

 private:
  // turn_halves leaves a block of bf16 as it loads.
  void put_in_order_of_heads(Head& table, int count) const {
    for (int i = 0; has_whole_halves_ && p_.q.type == Float::bf16 && i < count; i += kBlock) {
      store(table + i, split_even_odd(map(plain_nan, load(table + i))));
    }
  }

  KP_INLINE Floats inverse_root_of(Block squares) const {
    return splat(1 / __builtin_sqrtf(sum_of_lanes(squares.a + squares.b) / p_.width() + p_.eps));
  }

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
    put_in_order_of_heads(to, 2 * pairs);
  }

  // Each block's partner is another whole block, so the head needs no copy.
  template <typename T>
  KP_INLINE void turn_halves(T* head, const char* next, const Head& weight) const {
    const int width = p_.width(), pairs = p_.pairs;
    const bool normalises = bool(p_.q_weight);
    for (size_t at = 0; at < width * sizeof(T); at += 64) prefetch<kL2>(next, at);
    Block squares{};
    for_blocks(normalises ? width : 0, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      const Block x = load(head + i, span);
      squares = fma(x, x, squares);
    });
    const Floats inverse_root = normalises ? inverse_root_of(squares) : Floats{};
    const auto read = [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      const Block x = load(head + i, span);
      return normalises ? x * inverse_root * load(weight + i) : x;
    };
    for (int i = 0, j = pairs; i < pairs; i += kBlock, j += kBlock) {
      const Block x = read(i, Whole{}), y = read(j, Whole{}), cos = load(cos_ + i);
      store(head + i, fma(x, cos, y * load(sin_ + i)));
      store(head + j, fma(y, cos, x * load(sin_ + j)));
    }
    for_blocks(width - 2 * pairs, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      store(head + 2 * pairs + i, read(2 * pairs + i, span), span);
    });
  }

  void turn_any_head(AnyRow head, AnyRow next, const Head& weight) {
    const int width = p_.width(), pairs = p_.pairs;
    Block squares{};
    for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      prefetch(next + i);
      const Block x = load(head + i, span);
      squares = fma(x, x, squares);
      store(x_ + i, x);
    });
    if (p_.q_weight) {
      const Floats inverse_root = inverse_root_of(squares);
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
  const bool has_whole_halves_;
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
