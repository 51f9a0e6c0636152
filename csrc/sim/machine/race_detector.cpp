#include "sim/machine/race_detector.h"

#include <algorithm>

#include "sim/machine/text.h"

namespace kernelproof::sim {

RaceDetector::RaceDetector(BlockContext& block, uint32_t shared_bytes)
    : block_(block),
      ordering_(block.launch.model.warp_size),
      // An odd count keeps the planes from sharing cache sets.
      chunks_((shared_bytes + kChunkBytes - 1) / kChunkBytes | 5),
      cell_bytes_(chunks_, kChunkBytes),
      cells_(new Cell[chunks_ * kChunkBytes]) {
  std::fill_n(cells_.get(), chunks_, Cell{});
}

void RaceDetector::split(uint32_t chunk, uint32_t size) {
  const uint32_t coarse = cell_bytes_[chunk];
  for (uint32_t byte = size; byte < kChunkBytes; byte += size) {
    cell(chunk, byte) = cell(chunk, byte & -coarse);
  }
  cell_bytes_[chunk] = size;
}

template <class Visit>
inline void RaceDetector::for_each_cell(uint32_t address, uint32_t size, Visit visit) {
  const uint32_t chunk = address / kChunkBytes, first = address % kChunkBytes;
  if (cell_bytes_[chunk] > size) split(chunk, size);
  const uint32_t step = cell_bytes_[chunk];
  uint32_t byte = first;
  do visit(cell(chunk, byte));
  while ((byte += step) < first + size);
}

Ordering& RaceDetector::ordering() {
  if (ordering_.exhausted()) {
    ordering_.restart();
    for (uint32_t chunk = 0; chunk < chunks_; ++chunk) {
      for_each_cell(chunk * kChunkBytes, kChunkBytes, [](Cell& cell) {
        cell = {cell.write >= kStampInFlight ? cell.write : 0, {}, cell.write_site};
      });
    }
  }
  return ordering_;
}

Stamp RaceDetector::stamp_of(const Access& access) const {
  switch (access.kind) {
    case AccessKind::Strong: return ordering_.now() | kStampStrong | access.first_thread;
    case AccessKind::Collective: return ordering_.now() | kStampWholeWarp | access.first_thread;
    case AccessKind::Async: return kStampInFlight | access.first_thread;
    default: return ordering_.now() | access.first_thread;
  }
}

inline bool RaceDetector::races(Stamp earlier, Stamp later) const {
  return !ordering_.precedes(earlier, later & kStampThread) && !(earlier & later & kStampStrong);
}

void RaceDetector::check_reads(const Access& access) {
  const Stamp first = stamp_of(access);
  for (int lane : EachLane(access.lanes)) {
    for_each_cell(access.address[lane], access.size, [&](Cell& cell) {
      if (races(cell.write, first + lane)) report(access, lane, "read", cell, cell.write);
    });
  }
}

void RaceDetector::read(const Access& access, LaneMask repeats) {
  const Stamp first = stamp_of(access);
  const uint32_t warp = ordering_.warp_of(first), size = access.size;
  // Of neighbours that read one address, the last two displace all but the first.
  const LaneMask displaced = repeats & repeats >> 1 & repeats >> 2;
  Stamp newest_write = 0;
  for (int lane : EachLane(access.lanes & ~displaced)) {
    const Stamp stamp = first + lane;
    for_each_cell(access.address[lane], size, [&](Cell& cell) {
      newest_write = std::max(newest_write, cell.write);
      const Stamp latest = cell.reads[0], older = cell.reads[1];
      if (!ordering_.before_barrier(latest) && ((latest ^ stamp) & kStampThread)) {
        const bool older_says_more = ordering_.warp_of(latest) == warp &&
                                     ordering_.warp_of(older) != warp &&
                                     !ordering_.before_barrier(older);
        if (!older_says_more) cell.reads[1] = latest;
      }
      cell.reads[0] = stamp;
    });
  }
  if (!ordering_.before_barrier(newest_write)) check_reads(access);
}

void RaceDetector::write(const Access& access, LaneMask unchanged) {
  const Stamp first = stamp_of(access);
  for (int lane : EachLane(access.lanes)) {
    const Stamp stamp = first + lane;
    const uint32_t address = access.address[lane];
    const bool harmless = unchanged >> lane & 1;
    bool settled = true;
    for_each_cell(address, access.size, [&](Cell& cell) {
      if (!ordering_.before_barrier(std::max(cell.write, cell.reads[0]))) {
        settled = false;
        for (const Stamp other : {cell.write, cell.reads[0], cell.reads[1]}) {
          if (harmless || !races(other, stamp)) continue;
          report(access, lane, "write", cell, other);
          break;
        }
        // Lanes that store one value together may each read it back.
        if (harmless && (cell.write ^ stamp) < kStampStrong &&
            ordering_.warp_of(cell.write) == ordering_.warp_of(stamp) && cell.write != stamp) {
          cell.write |= kStampWholeWarp;
        }
        if (harmless && (cell.write & kStampWholeWarp) && !races(cell.write, stamp)) return;
        // Other threads' atomics must still be ordered after a plain initialisation.
        if ((stamp & ~cell.write & kStampStrong) && !ordering_.before_barrier(cell.write)) return;
      }
      cell.write = stamp;
      cell.write_site = access.site;
    });
    if (settled && access.size == kChunkBytes) cell_bytes_[address / kChunkBytes] = kChunkBytes;
  }
}

void RaceDetector::land_async_write(const Access& access) {
  const Stamp first = ordering_.now() | access.first_thread;
  for (int lane : EachLane(access.lanes)) {
    for_each_cell(access.address[lane], access.size, [&](Cell& cell) {
      if (cell.write >= kStampInFlight) cell.write = first + lane;
    });
  }
}

void RaceDetector::report(const Access& access, int lane, const char* verb, const Cell& cell,
                          Stamp other) {
  const Launch& launch = block_.launch;
  const Dim3 at = launch.shape.block.at(other & kStampThread);
  const std::string what = text({"a shared ", verb, " of ", access.size, " bytes "});
  const std::string who = text({"thread (", at.x, ", ", at.y, ", ", at.z, ")"});
  const auto file = [&](FindingKind kind, const std::string& detail) {
    block_.report(kind, access.site, access.first_thread + lane, access.address[lane], detail);
  };
  if (other >= kStampInFlight) {
    file(FindingKind::AsyncCopyNotAwaited,
         text({what, "comes before ", who, " has waited for its asynchronous copy at ",
               launch.listing.locate(cell.write_site)}));
  } else if (other == cell.write) {
    file(FindingKind::SharedRace, text({what, "is not synchronised with the write by ", who, " at ",
                                        launch.listing.locate(cell.write_site)}));
  } else {
    file(FindingKind::SharedRace, text({what, "is not synchronised with an access by ", who}));
  }
}

}  // namespace kernelproof::sim
