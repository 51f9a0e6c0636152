#include "sim/cdna/run/wave.h"

#include <utility>

namespace kernelproof::sim::cdna {
namespace {

// For a kernel that recurses or calls through pointers.
constexpr uint32_t kDynamicStackBytes = 8 << 10;
// What a register holds until it is written: a NaN in every format.
constexpr uint32_t kUnwritten = 0x7FFF7FFF;

uint32_t stack_bytes(const Descriptor& descriptor) {
  return descriptor.private_bytes + (descriptor.has_dynamic_stack() ? kDynamicStackBytes : 0);
}

}  // namespace

BlockState::BlockState(BlockContext& context, const Dispatch& dispatch)
    : context(context),
      program(dispatch.program),
      code_base(dispatch.code_base),
      ordering(context),
      global(context, ordering),
      shared(context, ordering),
      local(context, stack_bytes(program.kernel.descriptor)),
      dispatch(dispatch, context.launch.shape) {}

Wave::Wave(BlockState& block, uint32_t index)
    : block(block),
      index(index),
      first_thread(index * kLanes),
      live(low_bits(block.context.launch.shape.block.volume() - first_thread)),
      register_words(place_of(kFirstVector + block.program.kernel.descriptor.vector_registers())),
      file_(new Row[register_words / kLanes]) {}

void Wave::begin() {
  const Descriptor& descriptor = block.program.kernel.descriptor;
  const LaunchShape& shape = block.context.launch.shape;
  std::fill_n(words(0), register_words, kUnwritten);
  undefined.clear();
  rewatch();

  // The descriptor's first properties ask for these, in this order.
  Reg reg = field(descriptor.properties, 0, 1) * 4;
  const uint64_t pointers[] = {DispatchMemory::kPacket, DispatchMemory::kQueue,
                               DispatchMemory::kArguments, block.context.launch.id, 0};
  for (int bit = 1; bit <= 5; ++bit) {
    if (field(descriptor.properties, bit, 1)) set_pair(reg, pointers[bit - 1]), reg += 2;
  }
  if (field(descriptor.properties, 6, 1)) *words(reg++) = stack_bytes(descriptor);
  const uint32_t preloaded = 4 * descriptor.preloaded_dwords();
  const uint64_t from = DispatchMemory::kArguments + 4 * field(descriptor.preload, 7, 9);
  if (const uint8_t* source = block.dispatch.at(from, preloaded)) {
    std::memcpy(words(reg), source, preloaded);
  }

  reg = field(descriptor.resources2, 1, 5);
  const Dim3 place = shape.grid.at(block.context.index);
  const uint32_t coordinates[] = {place.x, place.y, place.z};
  for (int axis = 0; axis < 3; ++axis) {
    if (field(descriptor.resources2, 7 + axis, 1)) *words(reg++) = coordinates[axis];
  }
  const uint32_t waves = (shape.block.volume() + kLanes - 1) / kLanes;
  if (field(descriptor.resources2, 10, 1)) *words(reg) = (index == 0) << 31 | index << 6 | waves;

  Dim3 thread = shape.block.at(first_thread);
  for (int lane = 0; lane < kLanes; ++lane) {
    words(kFirstVector)[lane] = thread.x | thread.y << 10 | thread.z << 20;
    if (++thread.x == shape.block.x) thread.x = 0, ++thread.y;
    if (thread.y == shape.block.y) thread.y = 0, ++thread.z;
  }
  set_pair(kExec, live);
  *words(kScc) = 0;
  indexes_registers = false;
  next = block.program.entry;
  state = State::Running;
  const uint32_t settings = descriptor.resources1;
  set_mode(*next, field(settings, 12, 8) | field(settings, 21, 1) << 8 |
                      field(settings, 23, 1) << 9 | field(settings, 26, 1) << 23);
}

void Wave::set_mode(const Instruction& in, uint32_t value) {
  mode = value;
  if (mode & kRoundingModes) {
    refuse(in, {Status::NotSupported, "rounding modes other than to nearest"});
  } else if (~mode & kKeepsOtherSubnormals) {
    refuse(in, {Status::NotSupported, "the mode that flushes fp16 and fp64 subnormals"});
  }
}

int64_t Wave::run(int64_t budget, uint64_t* visits) {
  int64_t used = 0;
  vain_polls_before_ = block.ordering.vain_polls();
  for (; used < budget && state == State::Running; ++used) {
    const Instruction& in = *next;
    if (__builtin_expect(in.is_strong, false) && stops_before(in)) break;
    ++next;
    ++visits[in.site];
    if (__builtin_expect(indexes_registers, false)) {
      run_indexed(in);
    } else if (in.touched.meets(watched)) {
      run_watched(in);
    } else {
      in.run(*this, in);
    }
    if (in.queue != Queue::None) waits.issue(in);
  }
  if (state == State::Yielding) state = State::Running;
  block.executed += used;
  return used;
}

bool Wave::stops_before(const Instruction& in) {
  if (block.ordering.vain_polls() - vain_polls_before_ >= kVainPollsOfATurn) return true;
  if (in.signals && pauses()) return true;
  if (in.access & kObserves && block.context.launch.hurries()) hurry(in);
  return false;
}

void Wave::hurry(const Instruction& poll) {
  constexpr size_t kLongestLoop = 256;  // in instructions
  impatience_.at_poll(block.context, block.ordering, poll.site, words(0), register_words, [&] {
    std::vector<uint32_t> limits(words(0), words(kFirstVector));
    const int lane = exec() ? first_lane(exec()) : 0;
    for (size_t at = kFirstVector + lane; at < register_words; at += kLanes)
      limits.push_back(words(0)[at]);
    const std::vector<Instruction>& code = block.program.code;
    for (size_t at = poll.site - std::min<size_t>(poll.site, kLongestLoop);
         at < std::min(code.size(), poll.site + kLongestLoop); ++at) {
      for (const Operand& operand : code[at].src) {
        if (operand.reg == kNoReg && operand.constant) limits.push_back(operand.constant);
      }
    }
    return limits;
  });
}

// The release is the one that the signal is taken to have: see with_block_fences.
bool Wave::pauses() {
  if (std::exchange(has_paused_, false)) return false;
  block.ordering.fence(index, kAllLanes, kBlockScope, Fence::Release);
  return has_paused_ = block.ordering.pauses_before_signal(index, false);
}

void Wave::run_watched(const Instruction& in) {
  if (in.touched.meets(waits.pending)) waits.check(in);
  in.touched.meets(undefined.registers) ? undefined.run(in) : in.run(*this, in);
}

// M0 holds an index, and which of the three sources and the destination it is added to.
void Wave::run_indexed(const Instruction& original) {
  if (original.queue != Queue::None || !original.dst.is_vector()) return run_watched(original);
  Instruction in = original;
  Effects effects;
  Operand* const operands[] = {&in.src[0], &in.src[1], &in.src[2], &in.dst, &in.flags};
  const uint32_t m0 = *words(kM0), rows = block.program.kernel.descriptor.vector_registers();
  for (int number = 0; number < 5; ++number) {
    Operand& operand = *operands[number];
    if (operand.is_vector() && number < 4 && field(m0, 12 + number, 1)) {
      operand.reg += field(m0, 0, 8);
      // Out of range, the hardware reads v0 and drops a result.
      if (operand.reg + operand.dwords > int(kFirstVector + rows)) {
        if (&operand == &in.dst) return;
        operand.reg = kFirstVector;
      }
    }
    if (operand.reg == kNoReg) continue;
    (number < 3 ? effects.reads : effects.writes).add(operand.reg, operand.dwords);
  }
  (in.touched = effects.reads) |= effects.writes;
  in.effects = &effects;
  run_watched(in);
}

void Wave::report(FindingKind kind, const Instruction& in, int lane, std::string detail,
                  std::optional<uint64_t> address) const {
  block.context.report(kind, in.site, first_thread + lane, address, std::move(detail));
}

void Wave::fail(FindingKind kind, const Instruction& in, std::string detail, Status status) {
  const LaneMask lanes = exec() & live;
  report(kind, in, lanes ? first_lane(lanes) : 0, std::move(detail));
  block.context.launch.stop(status);
  state = State::Ended;
}

void Wave::refuse(const Instruction& in, const Error& error) {
  const bool lacking = error.status == Status::NotSupported;
  fail(lacking ? FindingKind::Unsupported : FindingKind::BadImage, in,
       text({lacking ? "the simulator lacks " : "", error.what()}), error.status);
}

}  // namespace kernelproof::sim::cdna
