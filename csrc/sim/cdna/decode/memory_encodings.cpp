// The encodings of vector memory instructions. Their mnemonics are regular, and say what they do.
#include "sim/cdna/decode/decoder.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint32_t kNoScalarAddress = 0x7F;

// The first that a mnemonic holds gives its size.
constexpr std::pair<const char*, uint8_t> kSizeNames[] = {
    {"dwordx4", 16}, {"dwordx3", 12}, {"dwordx2", 8}, {"dword", 4}, {"short", 2}, {"byte", 1},
    {"_b128", 16},   {"_b96", 12},    {"_b64", 8},    {"_b32", 4},  {"_b16", 2},  {"_u16", 2},
    {"_i16", 2},     {"_b8", 1},      {"_u8", 1},     {"_i8", 1}};

// Atomic and volatile accesses name a scope. sc0 with nt is only a hint for the caches.
Traits access_kind(bool sc0, bool sc1, bool nt) {
  if (sc1) return sc0 ? kStrong : kStrong | kDeviceScoped;
  return sc0 && !nt ? kStrong | kBlockScoped : nt ? kUncached : kPlain;
}

}  // namespace

// Sets the size, and the register that a load fills or a store empties.
void Decoder::element(Operand& operand, uint32_t number, bool accumulator) {
  for (const auto& [part, size] : kSizeNames) {
    if (!in.size && named(part)) in.size = size;
  }
  if (!in.size) lacks("");
  operand = vector_register(number, (in.size + 3) / 4, accumulator);
  operand.extends_sign = named("sbyte") || named("sshort") || named("_i8") || named("_i16");
  if (named("_d16")) operand.bits = 16, operand.shift = named("_hi") ? 16 : 0;
}

void Decoder::atomic(std::string_view operation) {
  in.size = named("_x2") || name.substr(name.size() - 2) == "64" ? 8 : 4;
  std::string stem(operation);
  for (const std::string_view extra : {"_rtn", "_x2"}) {
    if (const size_t at = stem.find(extra); at != stem.npos) stem.erase(at, extra.size());
  }
  if (!(in.atomic = find_atomic(stem, in.size))) lacks("");
  in.run = run_atomic;
  // An atomic's sc0 asks for its result, and its sc1 for the system's scope.
  const bool has_sc1 = (in.access & (kStrong | kBlockScoped)) == kStrong;
  in.access = has_sc1 ? kStrong : kStrong | kDeviceScoped;
  in.update = named("cmp")                                     ? AtomicUpdate::Compare
              : named("swap") || named("xchg")                 ? AtomicUpdate::Swap
              : named("min") || named("max")                   ? AtomicUpdate::Extreme
              : named("and") || (named("or") && !named("xor")) ? AtomicUpdate::Mask
                                                               : AtomicUpdate::Other;
}

// What flat, global, scratch and buffer instructions share.
void Decoder::access(uint32_t data, uint32_t dst, bool accumulator, bool returns, bool to_shared) {
  in.flow = Flow::Own;
  if (named("format")) lacks("");
  if (const size_t at = name.find("atomic_"); at != name.npos) {
    atomic(std::string_view(name).substr(at + 7));
    const uint32_t dwords = in.size / 4;
    in.src[kData] = vector_register(data, dwords, accumulator);
    if (named("cmpswap")) in.src[kSecondData] = vector_register(data + dwords, dwords, accumulator);
    if (returns) in.dst = vector_register(dst, dwords, accumulator);
  } else if (named("store")) {
    in.run = run_store;
    element(in.src[kData], data, accumulator);
  } else if (to_shared) {
    Operand unused;
    element(unused, 0, false);
    if (in.size == 12 || unused.extends_sign) lacks("a load of this size to shared memory");
    in.run = run_load_to_shared;
    effects.reads.add(kM0);
  } else {
    in.run = run_load;
    element(in.dst, dst, accumulator);
  }
}

void Decoder::flat() {
  enum Segment { kFlat, kScratch, kGlobal };
  const uint32_t segment = bits(14, 2), base = bits(48, 7);
  if (segment > kGlobal) invalid("");
  identify(segment == kFlat      ? "flat_"
           : segment == kScratch ? "scratch_"
                                 : "global_",
           Encoding::Flat, bits(18, 7));
  in.space = segment == kFlat ? Space::Flat : segment == kScratch ? Space::Private : Space::Global;
  in.queue = segment == kFlat ? Queue::Flat : Queue::Vector;
  in.access = access_kind(bits(16, 1), bits(25, 1), bits(17, 1));
  in.offset = segment == kFlat ? bits(0, 12) : signed_bits(0, 13);
  const bool has_base = segment != kFlat && base != kNoScalarAddress;
  if (has_base) in.src[kBase] = scalar_register(base, segment == kScratch ? 1 : 2);
  if (segment != kScratch || bits(13, 1)) {
    in.src[kLaneAddress] = vector_register(bits(32, 8), segment == kScratch || has_base ? 1 : 2);
  }
  access(bits(40, 8), bits(56, 8), bits(55, 1), bits(16, 1), named("_lds"));
}

void Decoder::buffer() {
  identify("buffer_", Encoding::Buffer, bits(18, 7));
  in.queue = Queue::Vector;
  if (all_ops().find(name)) {
    take_op();
    in.mode = bits(14, 2);  // of a fence: sc0 and sc1
    return;
  }
  in.access = access_kind(bits(14, 1), bits(15, 1), bits(17, 1));
  in.offset = bits(0, 12);
  in.mode = bits(12, 2);
  if (in.mode) in.src[kLaneAddress] = vector_register(bits(32, 8), lane_count(in.mode));
  in.src[kBase] = scalar_register(4 * bits(48, 5), 4);
  in.src[kScalarOffset] = source(bits(56, 8), Type::B32);
  if (bits(16, 1)) suffix_ = " lds";
  if (bits(16, 1) && !named("load")) lacks("the modifier lds");
  access(bits(40, 8), bits(40, 8), bits(55, 1), bits(14, 1), bits(16, 1));
}

void Decoder::shared() {
  identify("ds_", Encoding::Ds, bits(17, 8));
  in.queue = Queue::Shared;
  if (all_ops().find(name)) return void(take_op());
  if (bits(16, 1)) lacks("the modifier gds");
  if (named("addtid") || named("_tr_b4") || named("_tr_b6")) lacks("");
  const bool accumulator = bits(25, 1);
  const uint32_t data = bits(40, 8), second = bits(48, 8), dst = bits(56, 8);
  in.space = Space::Shared;
  in.flow = Flow::Own;
  in.offset = bits(0, 16);
  in.src[kLaneAddress] = vector_register(bits(32, 8), 1);

  if (named("permute") || named("swizzle")) {
    in.run = named("swizzle") ? run_swizzle : named("bpermute") ? run_gather : run_scatter;
    in.flow = Flow::Probed;
    in.dst = vector_register(dst, 1, accumulator);
    if (named("permute")) in.src[kData] = vector_register(data, 1, accumulator);
    if (named("swizzle") && in.offset >= 0xC000) lacks("the rotating and FFT patterns");
  } else if (named("read")) {
    element(in.dst, dst, accumulator);
    in.run = named("_tr_") ? run_transposing_load : named("read2") ? run_load_two : run_load;
    if (named("_tr_")) in.mode = named("_b16") ? 2 : 1;
    if (named("read2")) in.dst = vector_register(dst, in.size / 2, accumulator);
  } else if (named("write")) {
    element(in.src[kData], data, accumulator);
    in.run = named("write2") ? run_store_two : run_store;
    if (named("write2")) element(in.src[kSecondData], second, accumulator);
  } else {
    atomic(std::string_view(name).substr(3));
    const uint32_t dwords = in.size / 4;
    in.src[kData] = vector_register(data, dwords, accumulator);
    if (named("cmpst") || named("mskor"))
      in.src[kSecondData] = vector_register(second, dwords, accumulator);
    if (named("_rtn")) in.dst = vector_register(dst, dwords, accumulator);
  }

  if (in.run == run_load_two || in.run == run_store_two) {
    const uint32_t step = in.size * (named("st64") ? 64 : 1);
    in.offset = bits(0, 8) * step, in.second_offset = bits(8, 8) * step;
    suffix_ = text({" and offset:", in.second_offset});
  }
}

}  // namespace kernelproof::sim::cdna
