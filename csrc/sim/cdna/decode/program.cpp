// Decodes a kernel's code from start to end, and links its branches.
#include "sim/cdna/program.h"

#include <algorithm>

#include "sim/cdna/decode/decoder.h"

namespace kernelproof::sim::cdna {
namespace {

// Firmware that preloads arguments skips this much code, which would load them.
constexpr uint64_t kPreloadPrologueBytes = 256;
constexpr uint32_t kMostUserRegisters = 16, kMostPrivateBytes = 256 << 10;

void check_descriptor(const Chip& chip, const Descriptor& descriptor) {
  if (descriptor.preloaded_dwords() > kMostUserRegisters ||
      descriptor.private_bytes > kMostPrivateBytes ||
      descriptor.shared_bytes > chip.model.shared_bytes_per_multiprocessor) {
    damaged("a kernel's descriptor asks for more than the chip has");
  }
}

class Sweep {
 public:
  Sweep(Program& program, const CodeObject& elf) : program_(program), elf_(elf) {}

  void decode(AddressRange range) {
    uint64_t address = range.begin;
    while (address + 4 <= range.end) {
      uint64_t words = 0;
      elf_.memory.copy(reinterpret_cast<char*>(&words), std::min<uint64_t>(8, range.end - address),
                       address);
      const uint32_t length = Decoder::length_of(words);
      if (address + length > range.end) break;
      decode_one(address, words, length);
      address += length;
    }
    append({}, "(the end of the code)", address - 1);
    refuse(Error(Status::InvalidKernelImage,
                 "the code object is damaged: a wave runs out of its code"));
  }

  void link() {
    for (const auto& [site, target] : branches_) {
      const Instruction* found = program_.at(target);
      program_.code[site].target = found ? found : &program_.code.back();
    }
  }

  // Every loop has a branch back over each of its instructions.
  bool polls_in_a_loop() const {
    const auto polls = [](const Instruction& in) { return in.access & kObserves; };
    return std::any_of(branches_.begin(), branches_.end(), [&](const auto& branch) {
      const Instruction* const last = &program_.code[branch.first];
      return last->target < last && std::any_of(last->target, last, polls);
    });
  }

  bool calls = false;

 private:
  void decode_one(uint64_t address, uint64_t words, uint32_t length) {
    Decoder decoder(program_, words);
    try {
      decoder.decode();
    } catch (const Error& error) {
      append({}, decoder.name.empty() ? decoder.disassembly() : decoder.name, address);
      return refuse(error);
    }
    std::string text = decoder.disassembly();
    if (decoder.branch) {
      text += " " + hex(branches_[program_.code.size()] = address + length + *decoder.branch);
    }
    for (const char* call : {"s_swappc_b64", "s_setpc_b64", "s_call_b64"})
      calls |= decoder.name == call;
    note_habits(decoder);
    append(decoder.in, std::move(text), address, decoder.effects);
  }

  void note_habits(Decoder& decoder) {
    Instruction& in = decoder.in;
    Habits& habits = program_.listing->habits;
    if (in.access & kStrong && in.dst.dwords) in.access |= kObserves, habits.observes = true;
    habits.reads_global_flags |= in.access & kObserves && in.space != Space::Shared;
    in.is_strong = in.access & kStrong;
    in.signals = in.is_strong && (in.run == run_atomic || !in.dst.dwords);
    habits.has_device_fence |= decoder.name == "buffer_wbl2";
    habits.has_block_fence |= in.access & kStrong;  // see with_block_fences
    habits.has_block_atomic |= (in.access & kBlockScoped) != 0;
    if (in.is_strong && in.space != Space::Shared && in.run != run_atomic) {
      (in.dst.dwords ? loads_flags_ : stores_flags_) = true;
    }
    habits.has_relaxed_flags = loads_flags_ && stores_flags_;
  }

  void append(Instruction in, std::string text, uint64_t address, const Effects& effects = {}) {
    in.site = program_.code.size();
    in.effects = &program_.effects.emplace_back(effects);
    program_.code.push_back(in);
    program_.listing->sites.push_back({std::move(text), uint32_t(address)});
  }

  void refuse(const Error& error) {
    program_.code.back().run = run_refusal;
    program_.refusals.emplace(program_.code.back().site, error);
  }

  Program& program_;
  const CodeObject& elf_;
  std::map<uint32_t, uint64_t> branches_;  // site to address
  bool loads_flags_ = false, stores_flags_ = false;
};

// The kernel's code, and all code that is not another kernel's. Functions need have no symbols.
std::vector<AddressRange> with_functions(const CodeObject& elf, const KernelInfo& kernel) {
  std::map<uint64_t, uint64_t> kernels;
  for (const auto& other : read_kernels(elf))
    kernels[other.second.code.begin] = other.second.code.end;
  std::vector<AddressRange> ranges{{elf.code.begin, elf.code.end}};
  for (const auto& [begin, end] : kernels) {
    if (begin == kernel.code.begin || begin < ranges.back().begin) continue;
    ranges.back().end = begin;
    ranges.push_back({end, elf.code.end});
  }
  return ranges;
}

std::unique_ptr<Program> sweep(const Chip& chip, const CodeObject& elf, const KernelInfo& kernel,
                               bool has_calls) {
  auto program = std::make_unique<Program>(chip, kernel);
  Sweep code(*program, elf);
  for (const AddressRange& range :
       has_calls ? with_functions(elf, kernel) : std::vector{kernel.code}) {
    if (range.begin < range.end) code.decode(range);
  }
  if (code.calls && !has_calls) return sweep(chip, elf, kernel, true);
  code.link();
  Habits& habits = program->listing->habits;
  habits.waits = has_calls ? habits.observes : code.polls_in_a_loop();
  return program;
}

}  // namespace

const Instruction* Program::at(uint64_t address) const {
  const std::vector<Site>& sites = listing->sites;
  const auto found = std::partition_point(
      sites.begin(), sites.end(), [&](const Site& site) { return site.position < address; });
  return found != sites.end() && found->position == address ? &code[found - sites.begin()]
                                                            : nullptr;
}

std::unique_ptr<Program> decode(const Chip& chip, const CodeObject& elf, const KernelInfo& kernel) {
  check_descriptor(chip, kernel.descriptor);
  std::unique_ptr<Program> program = sweep(chip, elf, kernel, false);
  const bool preloads = kernel.descriptor.preloaded_dwords();
  program->entry = program->at(kernel.code.begin + (preloads ? kPreloadPrologueBytes : 0));
  if (!program->entry) damaged("a kernel does not start at an instruction");
  program->listing->symbol = kernel.name;
  program->listing->name = demangled(program->listing->symbol);
  return program;
}

}  // namespace kernelproof::sim::cdna
