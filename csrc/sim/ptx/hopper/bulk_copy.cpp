// cp.async.bulk and cp.reduce.async.bulk, of plain ranges and of tiles of tensors.
#include "sim/machine/text.h"
#include "sim/ptx/hopper/bulk_transfer.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"
#include "sim/ptx/tensor_map.h"

namespace kernelproof::sim::ptx {
namespace {

using Chunks = std::vector<BulkTransfer::Chunk>;

// The sources. From kExtent on are a range's size, or a tile's coordinates.
enum { kInShared, kOtherEnd, kBarrier, kRanks, kExtent };

// What `immediate` holds.
struct BulkCopy {
  bool loads, multicasts, reduces;
  uint8_t rank;  // 0 for a plain range
  Space other_space;
  Reduction reduction;
  uint8_t unused;
};

struct Issuer {
  uint64_t operand(int index) const { return warp.value(in.src[index], lane); }
  bool refuse(FindingKind kind, std::string why, Status status = Status::LaunchFailure) const {
    return warp.fail(kind, in.site, lane, std::move(why), status), false;
  }

  Warp& warp;
  const Instruction& in;
  int lane;
};

bool cut_range(const Issuer& by, uint32_t in_shared, Chunks& chunks) {
  const uint32_t bytes = by.operand(kExtent);
  if (bytes % 16 || bytes >> 20) {
    return by.refuse(FindingKind::Misaligned,
                     text({"a bulk copy of ", bytes, " bytes is no multiple of 16, or too large"}));
  }
  for (uint32_t at = 0; at < bytes; at += 16)
    chunks.push_back({in_shared + at, by.operand(kOtherEnd) + at, 16});
  return true;
}

bool read_map(const Issuer& by, uint32_t rank, TensorMap& map) {
  const auto invalid = [&](const std::string& why) {
    return by.refuse(FindingKind::InvalidTensorMap, "the tensor map is invalid: " + why);
  };
  uint64_t addresses[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) addresses[lane] = by.operand(kOtherEnd) + 16 * lane;
  const Space space = space_at(addresses[0]);
  if (space == Space::Local || space == Space::Shared) {
    return invalid("it is not in global memory, nor a __grid_constant__ parameter");
  }
  if (addresses[0] % TensorMap::kAlignment) return invalid("it is not aligned to 64 bytes");
  Payload payload;
  const Access read{by.in.site,       by.warp.first_thread + by.lane, 0xFF, addresses, 16,
                    kConstant | kBulk};
  load_from(by.warp, Space::Generic, read, payload);
  std::memcpy(&map, payload.bytes, sizeof map);
  if (payload.undefined) return invalid("nothing has written it");
  if (const std::string flaw = map.flaw(); !flaw.empty()) return invalid(flaw);
  if (map.last_axis + 1u != rank)
    return invalid(text({"it has ", map.last_axis + 1, " axes, and the copy ", rank}));
  if (map.interleave || (map.swizzle && map.box[0] * map.element_bytes() != map.swizzle_bytes())) {
    return by.refuse(
        FindingKind::Unsupported,
        "the simulator lacks interleaved tensors, and rows narrower than their swizzle",
        Status::NotSupported);
  }
  return true;
}

bool cut_tile(const Issuer& by, const TensorMap& map, uint32_t in_shared, Chunks& chunks) {
  const int64_t size = map.element_bytes(), start = int32_t(by.operand(kExtent)) * size;
  if (in_shared % 128 || start % 16) {
    return by.refuse(FindingKind::Misaligned,
                     in_shared % 128
                         ? "a tile in shared memory is not aligned to 128 bytes"
                         : "a tile does not start at a multiple of 16 bytes within its row");
  }
  uint64_t counts[TensorMap::kMostRank], rows = 1;
  for (int axis = 1; axis <= map.last_axis; ++axis) {
    rows *= counts[axis] = (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  }
  const uint32_t width = map.box[0] * size;
  if (rows * width >> 20)
    return by.refuse(FindingKind::OutOfBounds, "a tile is larger than shared memory");
  chunks.resize(rows * width / 16);
  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t address = map.address, rest = row;
    bool is_inside = true;
    for (int axis = 1; axis <= map.last_axis; rest /= counts[axis++]) {
      const int64_t at =
          int32_t(by.operand(kExtent + axis)) + int64_t(rest % counts[axis] * map.steps[axis]);
      is_inside &= at >= 0 && at < map.sizes[axis];
      address += at * map.strides[axis - 1];
    }
    for (uint32_t at = 0; at < width; at += 16) {
      const int64_t offset = start + at, left = map.sizes[0] * size - offset;
      const uint32_t place = swizzled(in_shared + row * width + at, map.swizzle_bytes());
      chunks[(place - in_shared) / 16] = {
          place, address + offset,
          is_inside && offset >= 0 ? uint32_t(std::clamp<int64_t>(left, 0, 16)) : 0};
    }
  }
  return true;
}

void issue(const Issuer& by) {
  constexpr Type kTypes[] = {Type::U8,   Type::U16, Type::U32, Type::S32, Type::U64,
                             Type::S64,  Type::F16, Type::F32, Type::F32, Type::F64,
                             Type::BF16, Type::F32, Type::F32};
  auto copy = bit_cast<BulkCopy>(by.in.immediate);
  const uint32_t tagged = by.operand(kInShared), in_shared = tagged & kWithinBlock;
  Chunks chunks;
  BulkTransfer::Elements elements;
  if (TensorMap map; copy.rank) {
    if (!read_map(by, copy.rank, map) || !cut_tile(by, map, in_shared, chunks)) return;
    elements = {map.element_bytes(), map.fills_with_nan * 0x7FF77FF77FF77FF7u,
                map.element >= TensorMap::TF32};
    copy.reduction.type = kTypes[map.element];
    for (int axis = 0; axis < copy.rank && !copy.loads; ++axis) {
      if (int32_t(by.operand(kExtent + axis)) >= 0) continue;
      return void(by.refuse(FindingKind::OutOfBounds, "a tile is stored at a negative coordinate"));
    }
  } else if (!cut_range(by, in_shared, chunks)) {
    return;
  }
  BulkTransfer transfer(by.warp, by.in, by.lane);
  if (!copy.loads)
    return transfer.store(chunks, copy.reduces ? std::optional(copy.reduction) : std::nullopt);
  const uint32_t own = std::min(rank_of(by.warp, tagged), 31u);
  if (!copy.multicasts && rank_of(by.warp, by.operand(kBarrier)) != rank_of(by.warp, tagged)) {
    return void(by.refuse(FindingKind::OutOfBounds,
                          "a copy's mbarrier is not in the block of its destination"));
  }
  transfer.load(chunks, copy.other_space, elements,
                copy.multicasts ? uint16_t(by.operand(kRanks)) : 1u << own,
                by.operand(kBarrier) & kWithinBlock);
}

void start_bulk_copy(Warp& warp, const Instruction& in, Mask lanes) {
  for (const Reg reg : in.src)
    lanes = require_defined(warp, in.site, reg, lanes, "is an operand of a copy");
  for (int lane : EachLane(lanes)) issue({warp, in, lane});
}

void commit_bulk_group(Warp& warp, const Instruction&, Mask lanes) {
  for (int lane : EachLane(lanes)) ++warp.bulk_groups[lane];
}

void wait_for_bulk_groups(Warp& warp, const Instruction& in, Mask lanes) {
  const auto lands = [&](const Transfer& read) {
    const int lane = read.thread % kWarpSize;
    if (!(lanes >> lane & 1) || warp.bulk_groups[lane] - read.group <= in.immediate) return false;
    return warp.block.shared.land_read(read.access(kBulk)), true;
  };
  auto& reads = warp.bulk_reads;
  reads.erase(std::remove_if(reads.begin(), reads.end(), lands), reads.end());
}

bool take_shared_space(Lowering& to) {
  return to.choose({"shared::cluster", "shared::cta", "shared"}) >= 0;
}

}  // namespace

void lower_bulk_copy(Lowering& to, bool reduces) {
  if (to.take("commit_group")) return to.emit(to.step(commit_bulk_group));
  if (to.take("wait_group")) {
    to.take("read");
    Instruction wait = to.step(wait_for_bulk_groups);
    wait.immediate = std::min<uint64_t>(to.integer(0), INT32_MAX);
    return to.emit(wait);
  }
  BulkCopy copy{};
  if (to.take("tensor"))
    copy.rank = 1 + to.need_one({"1d", "2d", "3d", "4d", "5d"}), to.take("tile");
  const bool has_policy = to.take("L2::cache_hint");
  if (to.take("prefetch")) {  // there are no caches to warm
    to.need("L2"), to.need("global"), to.operand(to.operand_count() - 1);
    return;
  }
  copy.loads = to.take("mbarrier::complete_tx::bytes"),
  copy.multicasts = to.take("multicast::cluster");
  copy.other_space = to.take("global") ? Space::Global : Space::Shared;
  if (!take_shared_space(to) ||
      (copy.other_space == Space::Shared && !(copy.loads && take_shared_space(to)))) {
    to.unsupported();
  }
  if (!copy.loads) to.need("bulk_group");
  if ((copy.reduces = reduces)) {
    if (copy.loads) to.unsupported();
    copy.reduction.operation = take_atomic_operation(to);
    if (!copy.rank) copy.reduction.type = to.take_type(), to.take("noftz");
  }
  if (!copy.loads || copy.other_space == Space::Shared) {
    to.builder.linker.program.listing->habits.reads_asynchronously = true;
  }

  Instruction step = to.step(start_bulk_copy);
  step.immediate = bit_cast<int64_t>(copy);
  const Operand& other = to.operand(copy.loads);
  step.src[kInShared] = read_address(to, to.operand(!copy.loads), Space::Shared);
  step.src[kOtherEnd] = read_address(to, other, copy.rank ? Space::Generic : copy.other_space);
  size_t next = 2;
  if (other.elements.size() != copy.rank) to.malformed("it has the wrong number of coordinates");
  for (int axis = 0; axis < copy.rank; ++axis)
    step.src[kExtent + axis] = to.read(other.elements[axis], Type::S32);
  if (!copy.rank) step.src[kExtent] = to.read(next++, Type::U32);
  if (copy.loads) step.src[kBarrier] = read_address(to, to.operand(next++), Space::Shared);
  if (copy.multicasts) step.src[kRanks] = to.read(next++, Type::B16);
  if (has_policy) to.read(next, Type::B64);
  to.emit(step);
}

}  // namespace kernelproof::sim::ptx
