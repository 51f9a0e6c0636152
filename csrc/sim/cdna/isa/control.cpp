// Branches, calls, barriers, waits and the hardware's own registers. An immediate is in `mode`.
#include "sim/cdna/isa/isa.h"
#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {
namespace {

void run_nothing(Wave&, const Instruction&) {}
void run_branch(Wave& wave, const Instruction& in) { wave.next = in.target; }

template <Reg reg, bool if_set>
void run_branch_on(Wave& wave, const Instruction& in) {
  if ((reg == kScc ? *wave.words(reg) != 0 : wave.pair(reg) != 0) == if_set) wave.next = in.target;
}

void run_get_pc(Wave& wave, const Instruction& in) {
  wave.set_scalar(in.dst, wave.block.code_base + wave.block.program.address_of(in) + 4);
}

void run_jump(Wave& wave, const Instruction& in) {
  const uint64_t address = wave.scalar(in.src[0]);
  const Instruction* target = wave.block.program.at(address - wave.block.code_base);
  if (!target) {
    return wave.fail(FindingKind::Trap, in,
                     "the wave jumps to " + hex(address) + ", which is no code");
  }
  if (in.dst.dwords) run_get_pc(wave, in);
  wave.next = target;
}

void run_call(Wave& wave, const Instruction& in) { run_get_pc(wave, in), run_branch(wave, in); }

void run_end(Wave& wave, const Instruction&) {
  wave.waits.wait(0, 0);
  wave.state = Wave::State::Ended;
}

void run_barrier(Wave& wave, const Instruction& in) {
  wave.block.divergence.note_arrival(wave, in);
  wave.state = Wave::State::AtBarrier;
}

void run_wait(Wave& wave, const Instruction& in) {
  wave.waits.wait(field(in.mode, 0, 4) | field(in.mode, 14, 2) << 4, field(in.mode, 8, 4));
}

// Writing the cache back releases, and invalidating it acquires. `mode` is sc0 and sc1.
template <Fence fence>
void run_fence(Wave& wave, const Instruction& in) {
  constexpr FenceScope kOfMode[] = {kBlockScope, kBlockScope, kDeviceScope, kSystemScope};
  wave.block.ordering.fence(wave.index, kAllLanes, kOfMode[in.mode], fence);
}

void run_sleep(Wave& wave, const Instruction&) { wave.state = Wave::State::Yielding; }

void run_trap(Wave& wave, const Instruction& in) {
  constexpr uint32_t kDebugTrap = 3;  // without a debugger, the wave goes on
  if (in.mode == kDebugTrap) return;
  wave.fail(FindingKind::Trap, in, "the kernel trapped, as on a failed assertion", Status::Assert);
}

void run_message(Wave& wave, const Instruction& in) {
  try {
    wave.block.dispatch.serve_host_calls(!wave.block.context.launch.rehearsal);
  } catch (const Error& error) {
    wave.refuse(in, error);
  }
}

void run_clock(Wave& wave, const Instruction& in) {
  wave.set_scalar(in.dst, ++wave.block.executed + wave.block.context.skipped_ticks());
}

// The immediate names a register, and a range of its bits.
enum HardwareRegister { kModeRegister = 1, kHardwareId = 4, kChipletId = 20 };

uint32_t named_bits(uint32_t immediate) {
  return low_bits(field(immediate, 11, 5) + 1) << field(immediate, 6, 5);
}

void refuse_register(Wave& wave, const Instruction& in) {
  wave.refuse(in, {Status::NotSupported, text({"the hardware register ", field(in.mode, 0, 6)})});
}

void run_get_register(Wave& wave, const Instruction& in) {
  const uint64_t block = wave.block.context.index;
  uint32_t value;
  switch (field(in.mode, 0, 6)) {
    case kModeRegister: value = wave.mode; break;
    case kHardwareId: value = wave.index / 4 | wave.index % 4 << 4 | block / 8 % 8 << 8; break;
    case kChipletId: value = block % 8; break;
    default: return refuse_register(wave, in);
  }
  wave.set_scalar(in.dst, (value & named_bits(in.mode)) >> field(in.mode, 6, 5));
}

void run_set_register(Wave& wave, const Instruction& in) {
  if (field(in.mode, 0, 6) != kModeRegister) return refuse_register(wave, in);
  const uint32_t bits = named_bits(in.mode), value = wave.scalar(in.src[0]) << field(in.mode, 6, 5);
  wave.set_mode(in, (wave.mode & ~bits) | (value & bits));
}

void set_m0_bits(Wave& wave, uint32_t bits, uint32_t value) {
  *wave.words(kM0) = (*wave.words(kM0) & ~bits) | (value & bits);
}
void run_set_index(Wave& wave, const Instruction& in) {
  set_m0_bits(wave, 0xFF, wave.scalar(in.src[0]));
}
void run_set_index_mode(Wave& wave, const Instruction& in) {
  set_m0_bits(wave, 0xF000, in.mode << 12);
}
void run_index_on(Wave& wave, const Instruction& in) {
  run_set_index(wave, in), run_set_index_mode(wave, in);
  wave.indexes_registers = true;
}
void run_index_off(Wave& wave, const Instruction&) { wave.indexes_registers = false; }

// M0 is added to the number of the source, or of the destination.
template <bool to_source>
void run_move_relative(Wave& wave, const Instruction& in) {
  Operand from = in.src[0], to = in.dst;
  Operand& moved = to_source ? from : to;
  const uint64_t reg = uint64_t{moved.reg} + *wave.words(kM0);
  if (reg + moved.dwords > kVcc && !to_source) return;
  moved.reg = reg + moved.dwords > kVcc ? 0 : reg;
  wave.set_scalar(to, wave.scalar(from));
}

}  // namespace

void run_refusal(Wave& wave, const Instruction& in) {
  wave.refuse(in, wave.block.program.refusals.at(in.site));
}

void add_control_ops(Ops& ops) {
  const auto add = [&](const char* names, Handler run, uint32_t traits = 0, Type dst = Type::None,
                       Type source = Type::None) {
    ops.add(names, {run, nullptr, dst, {source}, traits, 0, Flow::Decides});
  };
  add("s_nop,v_nop,ds_nop,s_setprio,s_wakeup,s_icache_inv,s_dcache_inv,s_dcache_wb,"
      "s_dcache_inv_vol,s_dcache_wb_vol,s_incperflevel,s_decperflevel,s_ttracedata",
      run_nothing);
  add("buffer_wbl2", run_fence<Fence::Release>);
  add("buffer_inv", run_fence<Fence::Acquire>);
  add("s_endpgm", run_end);
  add("s_barrier", run_barrier);
  add("s_waitcnt", run_wait);
  add("s_sleep", run_sleep);
  add("s_trap", run_trap);
  add("s_sendmsg", run_message);
  add("s_memtime,s_memrealtime", run_clock, 0, Type::B64);

  add("s_branch", run_branch, kBranches);
  add("s_cbranch_scc0", run_branch_on<kScc, false>, kBranches | kReadsScc);
  add("s_cbranch_scc1", run_branch_on<kScc, true>, kBranches | kReadsScc);
  add("s_cbranch_vccz", run_branch_on<kVcc, false>, kBranches | kReadsVcc);
  add("s_cbranch_vccnz", run_branch_on<kVcc, true>, kBranches | kReadsVcc);
  add("s_cbranch_execz", run_branch_on<kExec, false>, kBranches);
  add("s_cbranch_execnz", run_branch_on<kExec, true>, kBranches);
  add("s_call_b64", run_call, kBranches, Type::B64);
  add("s_getpc_b64", run_get_pc, 0, Type::B64);
  add("s_setpc_b64", run_jump, 0, Type::None, Type::B64);
  add("s_swappc_b64", run_jump, 0, Type::B64, Type::B64);

  add("s_getreg_b32", run_get_register, 0, Type::B32);
  add("s_setreg_b32,s_setreg_imm32_b32", run_set_register, 0, Type::None, Type::B32);
  add("s_set_gpr_idx_on", run_index_on, kWritesM0, Type::None, Type::B32);
  add("s_set_gpr_idx_idx", run_set_index, kWritesM0, Type::None, Type::B32);
  add("s_set_gpr_idx_mode", run_set_index_mode, kWritesM0);
  add("s_set_gpr_idx_off", run_index_off);
  add("s_movrels_b32", run_move_relative<true>, 0, Type::B32, Type::B32);
  add("s_movrels_b64", run_move_relative<true>, 0, Type::B64, Type::B64);
  add("s_movreld_b32", run_move_relative<false>, 0, Type::B32, Type::B32);
  add("s_movreld_b64", run_move_relative<false>, 0, Type::B64, Type::B64);
}

}  // namespace kernelproof::sim::cdna
