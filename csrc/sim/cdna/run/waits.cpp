#include "sim/cdna/run/waits.h"

#include <algorithm>
#include <utility>

#include "sim/cdna/run/transfer.h"

namespace kernelproof::sim::cdna {
namespace {

// A wave stalls rather than count further.
constexpr size_t kMostVectorAccesses = 63, kMostSharedAccesses = 15;

}  // namespace

void Waits::issue(const Instruction& in) {
  const bool flat = in.queue == Queue::Flat, only_shared = note.only_shared;
  if (in.signals && in.space != Space::Shared && !only_shared) {
    for (Entry& entry : vector_) entry.is_overtaken = true;
  }
  if (flat || in.queue == Queue::Vector) vector_.push_back({&in, std::move(note), !only_shared});
  if (flat || in.queue == Queue::Shared) shared_.push_back({&in, {}, !flat || only_shared});
  note = {};
  if (in.queue == Queue::Scalar && std::none_of(scalar_.begin(), scalar_.end(),
                                                [&](const Entry& old) { return old.in == &in; })) {
    scalar_.push_back({&in, {}, true});
  }
  if (in.dst.dwords) {
    pending |= in.effects->writes;
    wave_.watched |= in.effects->writes;
  }
  if (retire(vector_, kMostVectorAccesses) | retire(shared_, kMostSharedAccesses)) recount();
}

void Waits::wait(uint32_t vector_left, uint32_t shared_left) {
  if (retire(vector_, vector_left) | retire(shared_, shared_left) |
      (shared_left == 0 && retire(scalar_, 0))) {
    recount();
  }
}

// Returns whether any register has arrived.
bool Waits::retire(Entries& entries, size_t left) {
  if (entries.size() <= left) return false;
  bool arrived = false;
  const auto end = entries.end() - left;
  for (auto entry = entries.begin(); entry != end; ++entry) {
    arrived |= entry->in->dst.dwords != 0;
    if (entry->note.lds_lanes) {
      land_in_shared(wave_, *entry->in, entry->note.lds_address, entry->note.lds_lanes);
    }
    if (entry->is_overtaken && entry->note.source)
      read_again(wave_, *entry->in, *entry->note.source);
  }
  entries.erase(entries.begin(), end);
  return arrived;
}

void Waits::recount() {
  pending = {};
  for (const Entries* entries : {&vector_, &shared_, &scalar_}) {
    for (const Entry& entry : *entries) {
      if (entry.delivers && entry.in->dst.dwords) pending |= entry.in->effects->writes;
    }
  }
  wave_.rewatch();
}

void Waits::check(const Instruction& in) const {
  for (const Entries* entries : {&vector_, &shared_, &scalar_}) {
    for (const Entry& entry : *entries) {
      const RegisterSet& awaited = entry.in->effects->writes;
      if (!entry.delivers || !awaited.meets(in.touched)) continue;
      const bool reads = awaited.meets(in.effects->reads);
      // Loads that finish in order may follow one another into a register.
      if (!reads && entries != &scalar_ &&
          (in.queue == entry.in->queue || in.queue == Queue::Flat)) {
        continue;
      }
      Reg first = kNoReg;
      awaited.for_each(
          [&](Reg reg) { first = in.touched.has(reg) ? std::min(first, reg) : first; });
      const LaneMask lanes = wave_.exec() & wave_.live;
      return wave_.report(
          FindingKind::LoadNotAwaited, in, lanes ? first_lane(lanes) : 0,
          text({register_name(wave_.block.program.kernel, first, 1),
                reads ? " is read" : " is overwritten", " before s_waitcnt ",
                entries == &vector_ ? "vmcnt" : "lgkmcnt", " has waited for the load at ",
                wave_.block.program.listing->locate(entry.in->site)}));
    }
  }
}

}  // namespace kernelproof::sim::cdna
