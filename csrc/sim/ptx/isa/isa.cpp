#include "sim/ptx/isa/isa.h"

namespace kernelproof::sim::ptx {
namespace {

void lower_arithmetic(Lowering& to) {
  const Type type = to.take_type();
  if (is_half(type)) return lower_half_arithmetic(to, type);
  if (type == Type::F32 || type == Type::F64) return lower_float_arithmetic(to, type);
  if (!is_integer(type) || type <= Type::B64 || bytes_of(type) == 1) to.unsupported();
  lower_integer_arithmetic(to, type);
}

}  // namespace

Opcodes arithmetic_opcodes() {
  Opcodes opcodes;
  for (const char* name :
       {"add", "addc", "sub",   "subc", "mul", "mul24", "mad", "madc", "mad24", "fma",
        "div", "rem",  "abs",   "neg",  "min", "max",   "sad", "dp4a", "dp2a",  "copysign",
        "rcp", "sqrt", "rsqrt", "ex2",  "lg2", "sin",   "cos", "tanh"}) {
    opcodes[name] = lower_arithmetic;
  }
  return opcodes;
}

Lowerer find_lowerer(std::string_view opcode) {
  // Never destroyed: kernels may still be compiled while the process exits.
  static const Opcodes& all = *[] {
    auto* merged = new Opcodes;
    for (const auto family : {arithmetic_opcodes, async_copy_opcodes, atomic_opcodes, bit_opcodes,
                              collective_opcodes, compare_opcodes, control_opcodes, convert_opcodes,
                              matrix_opcodes, mbarrier_opcodes, memory_opcodes, move_opcodes,
                              packed_opcodes, cluster_opcodes, tensor_map_opcodes, wgmma_opcodes}) {
      merged->merge(family());
    }
    return merged;
  }();
  const auto found = all.find(opcode);
  return found == all.end() ? nullptr : found->second;
}

}  // namespace kernelproof::sim::ptx
