// What each mnemonic does, for the decoder to look up.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "sim/cdna/instruction.h"

namespace kernelproof::sim::cdna {

enum Trait : uint32_t {
  kReadsScc = 1 << 0,
  kWritesScc = 1 << 1,
  kReadsVcc = 1 << 2,
  kWritesM0 = 1 << 3,
  kUsesExec = 1 << 4,      // as an operand, and as a result
  kWritesFlags = 1 << 5,   // a lane mask
  kAccumulates = 1 << 6,   // its last source is its destination
  kKeepsHalf = 1 << 7,     // a 16-bit result leaves the rest of its register alone
  kScalarResult = 1 << 8,  // of a vector instruction
  kSwaps = 1 << 9,         // it writes its source too
  kBranches = 1 << 10,     // to a place that it names
  kPacked = 1 << 11,       // it runs once for each half
  kMixed = 1 << 12,        // each source is fp32 or fp16
};

struct Op {
  Handler run = nullptr;
  LaneKernel kernel = nullptr;
  Type dst = Type::None;
  std::array<Type, 3> src = {};
  uint32_t traits = 0;
  uint32_t mode = 0;
  Flow flow = Flow::Probed;

  bool has(uint32_t trait) const { return traits & trait; }
  int source_count() const {
    return (src[0] != Type::None) + (src[1] != Type::None) + (src[2] != Type::None);
  }
};

// The saturating form of an integer instruction is listed as "<mnemonic> clamp".
class Ops {
 public:
  // `names` may be several, with commas between.
  void add(std::string_view names, const Op& op, uint32_t traits = 0);
  const Op* find(std::string_view name) const;
  const Op& operator[](std::string_view name) const { return *find(name); }

 private:
  std::unordered_map<std::string, Op> by_name_;
};

const Ops& all_ops();
void add_scalar_ops(Ops& ops);
void add_control_ops(Ops& ops);
void add_integer_ops(Ops& ops);
void add_float_ops(Ops& ops);
void add_conversion_ops(Ops& ops);
void add_comparison_ops(Ops& ops);
void add_lane_ops(Ops& ops);
void add_packed_ops(Ops& ops);

// In Instruction::mode: 8-bit floats are OCP's, as on gfx950, not the FNUZ kind of gfx942.
constexpr uint32_t kOcpFloats = 1 << 16;

// Stops the launch with the reason that the decoder filed.
void run_refusal(Wave& wave, const Instruction& in);

// Memory instructions have their operands in these places.
enum MemoryOperand { kLaneAddress, kBase, kData, kSecondData, kScalarOffset };
void run_scalar_load(Wave& wave, const Instruction& in);
void run_load(Wave& wave, const Instruction& in);
void run_store(Wave& wave, const Instruction& in);
void run_atomic(Wave& wave, const Instruction& in);
void run_load_to_shared(Wave& wave, const Instruction& in);
void run_load_two(Wave& wave, const Instruction& in);
void run_store_two(Wave& wave, const Instruction& in);
void run_transposing_load(Wave& wave, const Instruction& in);  // of `mode` bytes an element
void run_swizzle(Wave& wave, const Instruction& in);
void run_gather(Wave& wave, const Instruction& in);
void run_scatter(Wave& wave, const Instruction& in);
// In the mode of a buffer instruction: what its vector address holds.
enum BufferAddress : uint32_t { kHasOffset = 1, kHasIndex = 2 };

// By the name that follows `ds_` or `atomic_`, without `_rtn` and `_x2`. Null if there is none.
AtomicFunction find_atomic(std::string_view name, uint32_t size);

}  // namespace kernelproof::sim::cdna
