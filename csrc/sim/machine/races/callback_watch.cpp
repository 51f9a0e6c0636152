#include "sim/machine/races/callback_watch.h"

#include <utility>

namespace kernelproof::sim {
namespace {

constexpr uint64_t kWidestStore = 64;
constexpr size_t kMostWatched = 1024;

}  // namespace

void CallbackWatch::run(const Work& callback, Footprint& footprint) {
  if (!PageTraps::kCanStep || !memory_.has_host_memory() || !PageTraps::listen(*this)) {
    return callback();
  }
  {
    const std::lock_guard lock(mutex_);
    footprint_ = &footprint, thread_ = std::this_thread::get_id();
    steps_left_ = PageTraps::kMostSteps;
    for (const Allocation* allocation : memory_.on_host(kMostWatched)) {
      const AddressRange pages = PageTraps::pages_of(*allocation, allocation->range);
      if (pages.begin < pages.end && PageTraps::protect(pages, PROT_NONE))
        watched_.push_back(pages);
    }
    PageTraps::set_armed(true);
  }
  const std::shared_ptr<void> lifts(nullptr, [this](void*) { lift(); });
  callback();
}

void CallbackWatch::lift() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(footprint_, nullptr)) return;
  for (const AddressRange pages : std::exchange(watched_, {})) {
    PageTraps::protect(pages, PageTraps::kOpen);
  }
  opened_.clear(), step_.clear();
  PageTraps::set_armed(false);
}

bool CallbackWatch::is_watched(uint64_t page) const {
  return std::any_of(watched_.begin(), watched_.end(),
                     [&](AddressRange pages) { return pages.holds(page, 1); });
}

Origin CallbackWatch::origin_if_watched(uint64_t address) {
  std::unique_lock lock(mutex_);
  if (std::this_thread::get_id() != thread_ || !is_watched(address)) return {};
  lock.unlock();
  return Origin::of_access();
}

// The host limits how many stretches a process's memory has.
void CallbackWatch::set_protection(uint64_t page, int protection) {
  protection == PROT_NONE ? void(opened_.erase(page)) : void(opened_[page] = protection);
  if (!PageTraps::protect({page, page + PageTraps::kPage}, protection)) lift();
}

// A store to a closed page faults twice, first as if it read.
bool CallbackWatch::on_fault(uint64_t address, bool& steps) {
  const uint64_t page = address & -PageTraps::kPage;
  const Origin origin = origin_if_watched(address);
  const std::lock_guard lock(mutex_);
  if (!is_watched(page)) return false;
  const bool writes = opened_.count(page);
  if (std::this_thread::get_id() != thread_) {
    step_.erase(page);
    return set_protection(page, PageTraps::kOpen), true;
  }
  Step& step = step_[page] = {address, origin};
  const auto* const bytes = reinterpret_cast<const uint8_t*>(address);
  if (writes) {
    step.before.assign(bytes, bytes + std::min(kWidestStore, page + PageTraps::kPage - address));
  }
  set_protection(page, writes ? PageTraps::kOpen : PROT_READ);
  return steps = true;
}

void CallbackWatch::on_step() {
  const std::lock_guard lock(mutex_);
  if (std::this_thread::get_id() != thread_) return;
  for (const auto& [page, step] : std::exchange(step_, {})) {
    if (!footprint_) return;
    if (step.before.empty()) footprint_->add(Use::Read, step.origin, step.address, 1);
    for (uint64_t at = 0; at < step.before.size(); ++at) {
      if (step.before[at] == *reinterpret_cast<const uint8_t*>(step.address + at)) continue;
      footprint_->add(Use::Write, step.origin, step.address + at, 1, true);
    }
    if (steps_left_) --steps_left_, set_protection(page, PROT_NONE);
  }
}

// How much of its buffer a call will write is not known.
bool CallbackWatch::on_system_call(AddressRange range, bool writes) {
  const Origin origin = origin_if_watched(range.begin);
  const std::lock_guard lock(mutex_);
  bool was_closed = false;
  for (uint64_t page = range.begin & -PageTraps::kPage; page < range.end;
       page += PageTraps::kPage) {
    if (!is_watched(page)) continue;
    if (std::this_thread::get_id() == thread_ && page <= range.begin) {
      footprint_->add(writes ? Use::Write : Use::Read, origin, range.begin,
                      writes ? 1 : range.end - range.begin);
    }
    was_closed |= !opened_.count(page) || opened_[page] != PageTraps::kOpen;
    set_protection(page, PageTraps::kOpen);
  }
  return was_closed;
}

}  // namespace kernelproof::sim
