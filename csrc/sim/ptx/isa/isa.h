// The instruction set. Each file here holds one family: what its instructions do, and how they
// translate into steps.
#pragma once

#include <map>

#include "sim/ptx/compile/lowering.h"

namespace kernelproof::sim::ptx {

using Lowerer = void (*)(Lowering&);
using Opcodes = std::map<std::string_view, Lowerer>;

// Null if the simulator lacks the opcode.
Lowerer find_lowerer(std::string_view opcode);

Opcodes arithmetic_opcodes();
Opcodes async_copy_opcodes();
Opcodes atomic_opcodes();
Opcodes bit_opcodes();
Opcodes cluster_opcodes();
Opcodes collective_opcodes();
Opcodes compare_opcodes();
Opcodes control_opcodes();
Opcodes convert_opcodes();
Opcodes matrix_opcodes();
Opcodes mbarrier_opcodes();
Opcodes memory_opcodes();
Opcodes move_opcodes();
Opcodes packed_opcodes();
Opcodes tensor_map_opcodes();
Opcodes wgmma_opcodes();

// The arithmetic opcodes, by the class of their type.
void lower_integer_arithmetic(Lowering& to, Type type);
void lower_float_arithmetic(Lowering& to, Type type);
void lower_half_arithmetic(Lowering& to, Type type);

// Variants of an opcode that belong to another family.
void lower_cvt_pack(Lowering& to);
void lower_arrival_of_copies(Lowering& to);
void lower_async_store(Lowering& to);
void lower_bulk_copy(Lowering& to, bool reduces);
void lower_cluster_barrier(Lowering& to);
bool lower_fp8_conversion(Lowering& to);  // false if it is none

// Steps that several families use.
Op copy_of(RegKind kind);
Op select_of(RegKind kind);
Op clock_reading();
Op negate_predicate();
Op combine_predicates(int and_or_xor);
Op bitwise_and(RegKind kind);
Op add_integers(RegKind kind);
Reg resize(Lowering& to, Reg value, Type from, Type into);  // between integer types
Reg pack(Lowering& to, const std::vector<Reg>& parts, uint32_t part_bytes);
Reg unpack(Lowering& to, Reg whole, uint32_t index, uint32_t part_bytes);
Reg flush_subnormals(Lowering& to, Reg value, Type type);
Reg saturate(Lowering& to, Reg value, Type type);  // to [0, 1]
Reg relu(Lowering& to, Reg value, Type type);      // of halves
Reg widen_half(Lowering& to, Reg value, Type type);
Reg narrow_to_half(Lowering& to, Reg value, Type type);
void emit_warp_barrier(Lowering& to);
Op approximation_named(std::string_view opcode);  // on f32

enum class Rounding { Nearest, Zero, Down, Up };
inline const Words kRoundingNames = {"rn", "rz", "rm", "rp"};
Reg apply_rounded(Lowering& to, Rounding rounding, Op op, std::initializer_list<Reg> sources);

// kZero if the name is not that of a special register.
Reg read_special_register(Lowering& to, std::string_view name);
// A load or a store, still without its address and its registers.
Instruction memory_step(Lowering& to, Type type, uint32_t count, bool stores);
// A scalar in the variable that `parameter` names.
Reg load_parameter(Lowering& to, const Operand& parameter, Type type);
void store_parameter(Lowering& to, const Operand& parameter, Type type, Reg value);
// Lowers a call of printf or assert. False for any other function.
bool lower_builtin_call(Lowering& to, std::string_view name, const std::vector<Operand>& arguments,
                        const std::vector<Operand>& results);
void receive_arguments(Lowering& to);
// In place of an instruction that the simulator lacks.
void lower_refusal(Lowering& to, std::string cause);
// Lands what these lanes copied before Warp::async_copies_started reached `count`, for
// those who wait for `copier`.
void land_async_copies_before(Warp& warp, Mask lanes, uint64_t count, uint32_t copier);

}  // namespace kernelproof::sim::ptx
