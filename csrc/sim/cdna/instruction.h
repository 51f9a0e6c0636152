// One decoded instruction, in the form that is quickest to run.
#pragma once

#include <array>

#include "sim/cdna/chip.h"
#include "sim/machine/access.h"

namespace kernelproof::sim::cdna {

// Scalar registers keep their hardware numbers, with SCC in a gap. Vector registers follow.
using Reg = uint16_t;
constexpr Reg kVcc = 106, kM0 = 124, kScc = 125, kExec = 126, kFirstVector = 128;
constexpr Reg kRegisterCount = kFirstVector + 512, kNoReg = kRegisterCount;
constexpr LaneMask kAllLanes = ~0ull;

// The high halves of the flat addresses that do not lead to global memory.
constexpr uint64_t kSharedAperture = 1ull << 48, kPrivateAperture = 2ull << 48;
constexpr uint64_t kDispatchAperture = 3ull << 48;

class RegisterSet {
 public:
  void add(Reg first, uint32_t count = 1) {
    for (uint32_t reg = first; reg < first + count; ++reg) words_[reg / 64] |= 1ull << reg % 64;
  }
  void remove(Reg reg) { words_[reg / 64] &= ~(1ull << reg % 64); }
  bool has(Reg reg) const { return words_[reg / 64] >> reg % 64 & 1; }
  bool empty() const { return !meets(*this); }

  bool meets(const RegisterSet& other) const {
    uint64_t common = 0;
    for (int word = 0; word < kWords; ++word) common |= words_[word] & other.words_[word];
    return common;
  }
  RegisterSet& operator|=(const RegisterSet& other) {
    for (int word = 0; word < kWords; ++word) words_[word] |= other.words_[word];
    return *this;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int word = 0; word < kWords; ++word) {
      for (int bit : EachLane(words_[word])) visit(Reg(word * 64 + bit));
    }
  }

 private:
  static constexpr int kWords = kRegisterCount / 64;
  uint64_t words_[kWords] = {};
};

// It decides an operand's size, what an inline constant means and where the sign is.
enum class Type : uint8_t { None, B16, F16, B32, F32, B64, I64, F64, Mask };

constexpr bool is_short(Type type) { return type == Type::B16 || type == Type::F16; }
constexpr int dwords_of(Type type) { return type == Type::None ? 0 : type < Type::B64 ? 1 : 2; }

struct Operand {
  uint64_t constant = 0;
  Reg reg = kNoReg;
  uint8_t dwords = 0;
  Type type = Type::None;

  // A source's modifiers apply in this order. A destination has only the first three.
  uint8_t shift = 0, bits = 32;  // the part of the register that is meant
  bool extends_sign : 1;
  bool widens : 1;  // from fp16
  bool absolute : 1;
  bool negated : 1;
  bool keeps_rest : 1;  // of a destination
  bool modified : 1;    // any of the above

  Operand() : extends_sign(0), widens(0), absolute(0), negated(0), keeps_rest(0), modified(0) {}
  bool is_vector() const { return reg >= kFirstVector && reg != kNoReg; }
};

struct Wave;
struct Instruction;
struct LaneWork;
using Handler = void (*)(Wave&, const Instruction&);
using LaneKernel = void (*)(const LaneWork&);
// Returns the new content of the memory.
using AtomicFunction = uint64_t (*)(uint64_t memory, uint64_t data, uint64_t second);

// Flat stands for any of the others, by the address.
enum class Space : uint8_t { Global, Shared, Private, Dispatch, Flat };

// The counters of s_waitcnt that an instruction raises.
enum class Queue : uint8_t { None, Vector, Shared, Scalar, Flat };

// How undefined values pass through an instruction.
enum class Flow : uint8_t {
  Probed,   // it only computes, so trials with other values show what depends on them
  Opaque,   // trials cannot show that, as for equality: any undefined bit spoils the lane
  Decides,  // its operands must be defined
  Own,      // its handler sees to them
};

struct Effects {
  RegisterSet reads, writes;
};

// Where each lane takes its first operand from, under DPP.
struct LanePattern {
  std::array<int8_t, kLanes> source;  // negative for none
  LaneMask enabled;
  bool fills_with_zero;
};

struct Instruction {
  Handler run = nullptr;
  RegisterSet touched;  // read or written
  uint32_t site = 0;
  Queue queue = Queue::None;
  Flow flow = Flow::Probed;
  uint8_t source_count = 0;
  bool clamps = false, sets_exec = false;
  bool is_strong = false;
  bool signals = false;  // it is a strong store or an atomic
  int8_t scale = 0;      // of the result, as a power of two
  uint32_t mode = 0;     // the handler's own

  Operand dst, flags;  // the second is a lane mask: a carry, or a comparison
  Operand src[6];      // a packed instruction has those of its high half in the last three
  union {
    LaneKernel kernel = nullptr;
    AtomicFunction atomic;
    const Instruction* target;
  };
  const LanePattern* pattern = nullptr;
  const Effects* effects = nullptr;

  // Of memory instructions.
  int32_t offset = 0, second_offset = 0;
  uint8_t size = 0;  // bytes a lane
  AtomicUpdate::Kind update = AtomicUpdate::Other;
  Space space = Space::Global;
  Traits access = kPlain;
};

}  // namespace kernelproof::sim::cdna
