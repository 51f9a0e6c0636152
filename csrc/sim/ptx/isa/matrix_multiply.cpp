// mma.sync with a 16 by 8 result. A is in src[0 to 4), B in src[4 to 6) and C in src[6 to 10);
// `mode` is the number of B's registers, which is half that of A's.
#include <algorithm>

#include "sim/machine/float_math.h"
#include "sim/ptx/isa/fragments.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"
#include "sim/ptx/tensor/tensor_sum.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr int kFirstB = 4, kFirstC = 6;

// An undefined element of A spoils a row of the result, and one of B a column.
__attribute__((noinline)) void spread_undefined(Warp& warp, const Instruction& in) {
  uint32_t origin = 0;
  const auto groups_of = [&](Reg reg) {
    uint32_t groups = 0;
    for (int lane : EachLane(warp.undefined[reg]))
      groups |= 1 << lane / kGroupLanes, origin = warp.origin[reg];
    return groups;
  };
  const uint32_t columns = groups_of(in.src[kFirstB]) | groups_of(in.src[kFirstB + 1]);
  Mask spoiled[4];
  for (int index = 0; index < 4; ++index) {
    const uint32_t rows = groups_of(in.src[index / 2]) | groups_of(in.src[2 + index / 2]);
    spoiled[index] =
        groups_of(in.src[kFirstC + index]) ? warp.undefined[in.src[kFirstC + index]] : 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int column = 2 * (lane % kGroupLanes) + index % 2;
      spoiled[index] |= ((rows >> lane / kGroupLanes | columns >> column) & 1) << lane;
    }
  }
  for (int index = 0; index < 4; ++index)
    spoil(warp, in.dst[index], kAllLanes, spoiled[index], origin);
}

inline bool prepare(Warp& warp, const Instruction& in, Mask lanes) {
  Mask undefined = 0;
  if (warp.tainted) {
#pragma GCC unroll 10
    for (const Reg reg : in.src) undefined |= warp.undefined[reg];
#pragma GCC unroll 4
    for (const Reg reg : in.dst) undefined |= warp.undefined[reg];
  }
  if (undefined) spread_undefined(warp, in);
  warp.meet(lanes);
  return has_whole_warp(warp, in, lanes);
}

inline Fragments fragments_of(const Warp& warp, const Instruction& in) {
  Fragments matrices;
  matrices.slabs = in.mode;
#pragma GCC unroll 4
  for (int index = 0; index < 4; ++index) {
    matrices.a[index / 2][index % 2] = warp.values<uint32_t>(in.src[index]);
    matrices.b[index / 2] = warp.values<uint32_t>(in.src[kFirstB + index / 2]);
    matrices.c[index] = warp.values<float>(in.src[kFirstC + index]);
    matrices.d[index] = warp.values<float>(in.dst[index]);
  }
  return matrices;
}

// `immediate` is the TensorProduct.
template <bool is_hopper, bool gives_halves>
void multiply_floats(Warp& warp, const Instruction& in, Mask lanes) {
  if (!prepare(warp, in, lanes)) return;
  bit_cast<TensorProduct>(in.immediate)(fragments_of(warp, in),
                                        SumRule::of(is_hopper, gives_halves));
}

void multiply_small_floats(Warp& warp, const Instruction& in, Mask lanes) {
  if (prepare(warp, in, lanes))
    multiply_fp8(fragments_of(warp, in), bit_cast<ByteRule>(in.immediate));
}

enum : int64_t { kSignedLeft = 1, kSignedRight = 2, kSaturates = 4 };

int64_t dot_bytes(uint32_t a, uint32_t b, int64_t how) {
  int64_t sum = 0;
  for (int byte = 0; byte < 4; ++byte, a >>= 8, b >>= 8) {
    sum += (how & kSignedLeft ? int{int8_t(a)} : int{uint8_t(a)}) *
           (how & kSignedRight ? int{int8_t(b)} : int{uint8_t(b)});
  }
  return sum;
}

void multiply_bytes(Warp& warp, const Instruction& in, Mask lanes) {
  if (!prepare(warp, in, lanes)) return;
  Row results[4];
  for (int index = 0; index < 4; ++index) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int row = lane / kGroupLanes, column = 2 * (lane % kGroupLanes) + index % 2;
      int64_t sum = warp.values<int32_t>(in.src[kFirstC + index])[lane];
      for (int k = 0; k < in.mode * kGroupLanes; ++k) {
        const int slab = k / kGroupLanes, member = k % kGroupLanes;
        sum += dot_bytes(warp.rows[in.src[2 * slab + index / 2]].lane[row * kGroupLanes + member],
                         warp.rows[in.src[kFirstB + slab]].lane[column * kGroupLanes + member],
                         in.immediate);
      }
      results[index].lane[lane] =
          in.immediate & kSaturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
    }
  }
  for (int index = 0; index < 4; ++index) warp.rows[in.dst[index]] = results[index];
}

// One 8 by 8 tile, four deep, with each product fused in turn.
void multiply_doubles(Warp& warp, const Instruction& in, Mask lanes) {
  if (!prepare(warp, in, lanes)) return;
  const double *a = warp.values<double>(in.src[0]), *b = warp.values<double>(in.src[kFirstB]);
  double sums[2][kWarpSize];
  for (int index = 0; index < 2; ++index) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const int row = lane / kGroupLanes, column = 2 * (lane % kGroupLanes) + index;
      double& sum = sums[index][lane] = warp.values<double>(in.src[kFirstC + index])[lane];
      for (int k = 0; k < kGroupLanes; ++k) {
        sum = std::fma(a[row * kGroupLanes + k], b[column * kGroupLanes + k], sum);
      }
    }
  }
  for (int index = 0; index < 2; ++index) {
    std::memcpy(warp.values<double>(in.dst[index]), sums[index], sizeof sums[index]);
  }
}

Handler handler_for(Type d, Type a, Type b, bool is_hopper) {
  const auto is_byte = [](Type type) { return type == Type::S8 || type == Type::U8; };
  if (is_byte(a) && is_byte(b) && d == Type::S32) return multiply_bytes;
  if (a != b) return nullptr;
  if (a == Type::F64 && d == Type::F64) return multiply_doubles;
  const bool is_short = a == Type::F16 || a == Type::BF16 || a == Type::TF32;
  if (a == Type::F16 && d == a)
    return is_hopper ? multiply_floats<true, true> : multiply_floats<false, true>;
  if (!is_short || d != Type::F32) return nullptr;
  return is_hopper ? multiply_floats<true, false> : multiply_floats<false, false>;
}

Registers read_all(Lowering& to, size_t operand, size_t count, Type type) {
  Registers all;
  for (const Operand& element : to.elements(operand, count)) all.push_back(to.read(element, type));
  return all;
}

// One step for each 16 by 8 tile of the result. Where there are only 8 rows, the rest are zeros.
Registers emit_tiles(Lowering& to, const MatrixProduct& product, Instruction step,
                     const Registers& a, const Registers& b, const Registers& c) {
  const uint32_t row_tiles = product.rows / kTileRows, slabs = step.mode = product.slabs();
  Registers d;
  for (uint32_t column = 0; column < product.columns / kTileRows; ++column) {
    for (uint32_t row = 0; row < row_tiles; row += 2) {
      const uint32_t tiles = std::min(row_tiles, 2u);
      for (uint32_t slab = 0; slab < slabs; ++slab) {
        std::copy_n(&a[slab * row_tiles + row], tiles, step.src + 2 * slab);
        step.src[kFirstB + slab] = b[column * slabs + slab];
      }
      std::copy_n(&c[d.size()], 2 * tiles, step.src + kFirstC);
      for (Reg& reg : step.dst) reg = to.temporary(kind_of(product.d));
      d.insert(d.end(), step.dst, step.dst + 2 * tiles);
      to.emit(step);
    }
  }
  return d;
}

}  // namespace

void take_factor_types(Lowering& to, MatrixProduct& product) {
  int found = 0;
  for (const std::string_view word : to.statement.modifiers) {
    if (found == 2 || (word != "e4m3" && word != "e5m2")) continue;
    to.need(word);
    product.fp8_mantissas[found++] = word.back() - '0';
  }
  if (found == 1) to.unsupported();
  for (Type* type : {&product.a, &product.b}) *type = found ? Type::B8 : to.take_type();
}

Instruction product_step(Lowering& to, const MatrixProduct& product) {
  const bool is_hopper = to.builder.linker.program.target >= 90,
             gives_halves = product.d == Type::F16;
  if (const auto [left, right] = product.fp8_mantissas; left) {
    if (!gives_halves && product.d != Type::F32) to.unsupported();
    // An H100 has FP8 units only for wgmma, and widens the factors of mma to fp16.
    const uint8_t bits = is_hopper && !product.is_wgmma ? 25 : 13, slabs = 1 + product.is_wgmma;
    Instruction step = to.step(multiply_small_floats);
    step.immediate = bit_cast<int64_t>(ByteRule{left, right, bits, slabs, gives_halves});
    return step;
  }
  Instruction step = to.step(handler_for(product.d, product.a, product.b, is_hopper));
  if (!step.run) to.unsupported();
  if (product.d == Type::F64) to.take("rn");
  if (product.d == Type::S32) {
    step.immediate = is_signed(product.a) * kSignedLeft | is_signed(product.b) * kSignedRight |
                     to.take("satfinite") * kSaturates;
  } else {
    const SumRule rule = SumRule::of(is_hopper, gives_halves);
    step.immediate = bit_cast<int64_t>(tensor_product(product.a, rule, product.slabs()));
  }
  return step;
}

// Sums of halves are held as floats meanwhile.
Registers emit_product(Lowering& to, const MatrixProduct& product, const Instruction& step,
                       const Registers& a, const Registers& b, const Registers& c) {
  Registers wide, narrow;
  for (size_t half = 0; product.c == Type::F16 && half < 2 * c.size(); ++half) {
    wide.push_back(widen_half(to, unpack(to, c[half / 2], half % 2, 2), Type::F16));
  }
  const Registers d = emit_tiles(to, product, step, a, b, wide.empty() ? c : wide);
  for (size_t index = 0; product.d == Type::F16 && index < d.size(); index += 2) {
    const auto half = [&](int which) { return narrow_to_half(to, d[index + which], Type::F16); };
    narrow.push_back(pack(to, {half(0), half(1)}, 2));
  }
  return narrow.empty() ? d : narrow;
}

void lower_product(Lowering& to, const MatrixProduct& product, size_t a_registers,
                   size_t b_registers) {
  const bool of_doubles = product.d == Type::F64;
  const bool mixes = product.a == Type::F16 && (product.c == Type::F16 || product.c == Type::F32);
  const bool is_one_tile = product.rows * product.columns == 64 && product.depth == 4;
  const Instruction step = product_step(to, product);
  if (product.slabs() < 1 || product.slabs() > 2 || of_doubles != is_one_tile ||
      (product.c != product.d && !mixes)) {
    to.unsupported();
  }
  const Type word = of_doubles ? Type::B64 : Type::B32;
  const Registers a = read_all(to, 1, a_registers, word), b = read_all(to, 2, b_registers, word);
  const Registers c =
      read_all(to, 3, product.sum_registers(product.c), product.c == Type::F16 ? word : product.c);
  const Registers d = emit_product(to, product, step, a, b, c);
  const std::vector<Operand> results = to.elements(0, d.size());
  for (size_t index = 0; index < d.size(); ++index) to.write(results[index], word, d[index]);
}

void lower_mma(Lowering& to) {
  for (const char* modifier : {"sync", "aligned", "row", "col"}) to.need(modifier);
  constexpr MatrixProduct kShapes[] = {{16, 8, 4},  {16, 8, 8}, {16, 8, 16},
                                       {16, 8, 32}, {8, 8, 4},  {8, 8, 16}};
  MatrixProduct product =
      kShapes[to.need_one({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m8n8k4", "m8n8k16"})];
  product.d = to.take_type();
  take_factor_types(to, product);
  product.c = to.take_type();
  to.converge();
  lower_product(to, product, product.rows / kTileRows * product.slabs(), product.slabs());
}

}  // namespace kernelproof::sim::ptx
