#include "sim/cdna/run/transfer.h"

#include <algorithm>
#include <utility>

#include "sim/cdna/run/banks.h"

namespace kernelproof::sim::cdna {
namespace {

// A wave's lanes run in step, so each of its instructions comes after all its earlier ones.
Access access_of(const Wave& wave, const Instruction& in, const Request& request) {
  return {in.site,         wave.first_thread, request.lanes,
          request.address, request.size,      Traits(request.traits | kCollective)};
}

// A fence within a block leaves no instruction, so every strong access is taken to have them.
template <class Perform>
void with_block_fences(Wave& wave, const Instruction& in, bool writes, Perform perform) {
  Ordering& ordering = wave.block.ordering;
  if (writes && in.access & kStrong)
    ordering.fence(wave.index, kAllLanes, kBlockScope, Fence::Release);
  perform();
  if (in.access & kObserves) ordering.fence(wave.index, kAllLanes, kBlockScope, Fence::Acquire);
}

// The largest power of two that divides the size and every address.
uint32_t alignment_of(const Request& request) {
  uint32_t bits = request.size;
  for (int lane = 0; lane < kLanes; ++lane) bits |= request.address[lane];
  if ((bits & -bits) != request.size && request.lanes != kAllLanes) {
    bits = request.size;
    for (int lane : EachLane(request.lanes)) bits |= request.address[lane];
  }
  return bits & -bits;
}

// Visits the request's share of each memory.
template <class Visit>
void for_each_space(Wave& wave, const Request& request, Visit visit) {
  if (!request.lanes) return;
  if (request.space != Space::Flat) {
    // Kernel arguments are read with the same instructions as global memory.
    if (request.space != Space::Global ||
        space_at(request.address[first_lane(request.lanes)]) != Space::Dispatch) {
      return visit(request);
    }
  }
  for (LaneMask rest = request.lanes; rest;) {
    Request share = request;
    share.space = space_at(request.address[first_lane(rest)]);
    share.lanes = 0;
    for (int lane : EachLane(rest)) {
      if (space_at(request.address[lane]) != share.space) continue;
      share.lanes |= lane_bit(lane);
      if (share.space == Space::Shared || share.space == Space::Private) {
        share.address[lane] = uint32_t(share.address[lane]);
      }
    }
    rest &= ~share.lanes;
    wave.waits.note.only_shared = share.space == Space::Shared && share.lanes == request.lanes;
    visit(share);
  }
}

uint8_t* in_dispatch(Wave& wave, const Instruction& in, const Request& request, int lane) {
  uint8_t* const place = wave.block.dispatch.at(request.address[lane], request.size);
  if (!place) {
    wave.report(FindingKind::OutOfBounds, in, lane,
                text({"an access of ", request.size, " bytes is outside the kernel's arguments"}),
                request.address[lane]);
  }
  return place;
}

void transfer_aligned(Wave& wave, const Instruction& in, const Request& request,
                      Direction direction, Payload& payload) {
  const Access access = access_of(wave, in, request);
  const auto move = [&](auto& memory) {
    with_block_fences(wave, in, direction == Direction::Store, [&] {
      direction == Direction::Load ? void(memory.load(access, payload))
                                   : void(memory.store(access, payload));
    });
  };
  if (request.space == Space::Global) return move(wave.block.global);
  if (request.space == Space::Shared) {
    uint64_t& conflicts = wave.block.context.counters.sites[in.site].bank_conflicts;
    const uint64_t before = conflicts;
    move(wave.block.shared);
    const bool reads = direction == Direction::Load;
    if (const auto own = own_bank_conflicts(wave.block.program.chip, access, reads)) {
      conflicts = before + *own;
    }
    return;
  }
  if (request.space == Space::Private) return move(wave.block.local);
  for (int lane : EachLane(request.lanes)) {
    uint8_t *place = in_dispatch(wave, in, request, lane),
            *data = payload.bytes + lane * access.size;
    if (direction == Direction::Store && place) std::memcpy(place, data, access.size);
    if (direction == Direction::Load) {
      place ? std::memcpy(data, place, access.size) : std::memset(data, 0, access.size);
    }
  }
}

uint32_t sectors_of(const Request& request) {
  uint64_t sectors[2 * kLanes];
  uint64_t* end = sectors;
  for (int lane : EachLane(request.lanes)) {
    *end++ = request.address[lane] / kSectorBytes;
    *end++ = (request.address[lane] + request.size - 1) / kSectorBytes;
  }
  if (!std::is_sorted(sectors, end)) std::sort(sectors, end);
  return std::unique(sectors, end) - sectors;
}

void transfer_in_pieces(Wave& wave, const Instruction& in, const Request& request, uint32_t piece,
                        Direction direction, Payload& payload) {
  SiteCounters& counters = wave.block.context.counters.sites[in.site];
  const SiteCounters before = counters;
  for (uint32_t offset = 0; offset < request.size; offset += piece) {
    transfer_part(wave, in, request, offset, piece, direction, payload);
  }
  if (request.space != Space::Global) return;
  // It counts as the one access that it is.
  const bool loads = direction == Direction::Load;
  counters = before;
  (loads ? counters.sectors_read : counters.sectors_written) += sectors_of(request);
  (loads ? counters.global_loads : counters.global_stores) += lane_count(request.lanes);
  counters.width = request.size;
}

Request row_in_shared(const Instruction& in, uint32_t address, LaneMask lanes) {
  Request request;
  request.space = Space::Shared, request.traits = kAsync;
  request.lanes = lanes, request.size = std::max<uint32_t>(in.size, 4);
  for (int lane = 0; lane < kLanes; ++lane) request.address[lane] = address + lane * request.size;
  return request;
}

}  // namespace

void transfer(Wave& wave, const Instruction& in, const Request& whole, Direction direction,
              Payload& payload) {
  for_each_space(wave, whole, [&](const Request& request) {
    const uint32_t piece = alignment_of(request);
    piece == request.size ? transfer_aligned(wave, in, request, direction, payload)
                          : transfer_in_pieces(wave, in, request, piece, direction, payload);
  });
}

void transfer_part(Wave& wave, const Instruction& in, const Request& whole, uint32_t offset,
                   uint32_t size, Direction direction, Payload& payload) {
  Request request = whole;
  request.size = size;
  for (uint64_t& address : request.address) address += offset;
  Payload part;
  const auto place = [&](int lane) { return payload.bytes + lane * whole.size + offset; };
  for (int lane : EachLane(direction == Direction::Store ? request.lanes : 0)) {
    copy_element(part.bytes + lane * size, place(lane), size);
    part.mark_undefined(lane, payload.undefined_in(lane) >> offset & low_bits(size));
  }
  transfer(wave, in, request, direction, part);
  for (int lane : EachLane(direction == Direction::Load ? request.lanes : 0)) {
    copy_element(place(lane), part.bytes + lane * size, size);
    payload.mark_undefined(lane, part.undefined_in(lane) << offset);
  }
}

void transfer_atomically(Wave& wave, const Instruction& in, const Request& whole,
                         const AtomicUpdate& update, Payload& previous) {
  for_each_space(wave, whole, [&](const Request& request) {
    const Access access = access_of(wave, in, request);
    const auto update_in = [&](auto& memory) {
      with_block_fences(wave, in, true, [&] { memory.update(access, update, previous); });
    };
    if (request.space == Space::Global) return update_in(wave.block.global);
    if (request.space == Space::Shared) return update_in(wave.block.shared);
    if (request.space == Space::Private) {
      return wave.fail(FindingKind::OutOfBounds, in, "an atomic cannot work on local memory");
    }
    for (int lane : EachLane(request.lanes)) {
      if (uint8_t* place = in_dispatch(wave, in, request, lane)) {
        copy_element(previous.bytes + lane * access.size, place, access.size);
        update.apply(update.operands, lane, place);
      }
    }
  });
}

void require_aligned(Wave& wave, const Instruction& in, Request& request, uint32_t alignment) {
  for (int lane : EachLane(request.lanes)) {
    if (request.address[lane] % alignment == 0) continue;
    wave.report(
        FindingKind::Misaligned, in, lane,
        text({"an access of ", request.size, " bytes is not aligned to ", alignment, " bytes"}),
        request.address[lane]);
    request.lanes &= ~lane_bit(lane);
  }
}

void start_in_shared(Wave& wave, const Instruction& in, uint32_t address, LaneMask lanes,
                     Payload& payload) {
  const Request request = row_in_shared(in, address, lanes);
  transfer(wave, in, request, Direction::Store, payload);
  const AddressRange memory{0, wave.block.context.launch.shape.shared_bytes};
  for (int lane : EachLane(lanes)) {
    if (!memory.holds(request.address[lane], request.size)) lanes &= ~lane_bit(lane);
  }
  wave.waits.note = {address, lanes};
}

void land_in_shared(Wave& wave, const Instruction& in, uint32_t address, LaneMask lanes) {
  Request request = row_in_shared(in, address, lanes);
  request.traits = kPlain;
  const uint32_t size = std::exchange(request.size, alignment_of(request));
  for (uint32_t offset = 0; offset < size; offset += request.size) {
    wave.block.shared.land(access_of(wave, in, request));
    for (uint64_t& place : request.address) place += request.size;
  }
}

void read_again(Wave& wave, const Instruction& in, const Request& source) {
  if (source.space == Space::Global && source.lanes && alignment_of(source) == source.size) {
    wave.block.global.read_again(access_of(wave, in, source));
  }
}

}  // namespace kernelproof::sim::cdna
