#include "sim/machine/races/host_guard.h"

#include <chrono>
#include <thread>
#include <utility>

namespace kernelproof::sim {
namespace {

constexpr uint32_t kReadsOfAPoll = 2;
constexpr size_t kMostClaims = 1024;  // that differ; each fault and each new one looks at them all
constexpr auto kMostToWaitForAPoller = std::chrono::milliseconds(50);
constexpr auto kLongestHold = std::chrono::seconds(2);

constexpr int kOpen = PageTraps::kOpen;
constexpr const uint64_t& kPage = PageTraps::kPage;
constexpr auto protect = PageTraps::protect;

template <class Condition>
void sleep_until(Condition holds, std::chrono::milliseconds most) {
  const auto end = std::chrono::steady_clock::now() + most;
  while (!holds() && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

bool overlap(AddressRange one, AddressRange other) {
  return one.begin < other.end && other.begin < one.end;
}

// Without single steps, a loop that waits for a value could not be told from a read that is early.
int protection_for(bool task_writes) {
  return task_writes && PageTraps::kCanStep ? PROT_NONE : PROT_READ;
}

}  // namespace

void HostGuard::claim(const Task& task) {
  if (task.job.host_uses.empty() || !PageTraps::listen(*this)) return;
  const std::lock_guard lock(mutex_);
  collect_writes();
  last_claim_ = task.serial, steps_left_ = stores_left_ = PageTraps::kMostSteps;
  spare_stores_ = std::min(spare_stores_ + kSpareStoresOfATask, kMostSpareStores);
  for (const auto& [begin, end, writes] : task.job.host_uses) {
    const Allocation* allocation = memory_.find(begin);
    if (!allocation) continue;
    const AddressRange pages = PageTraps::pages_of(*allocation, {begin, end});
    if (pages.begin >= pages.end) continue;
    const Claim claim{{begin, end}, pages, writes, allocation->serial};
    if (guarded_.size() >= kMostClaims && !guarded_.count(claim)) continue;
    claims_[task.serial].push_back(claim);
    if (guarded_[claim]++ || is_lifted_) continue;
    for (auto other = guarded_.find(claim); other != guarded_.end(); ++other) {
      const Claim& stricter = other->first;
      if (overlap(stricter.pages, pages)) protect(stricter.pages, protection_for(stricter.writes));
    }
  }
  PageTraps::set_armed(!is_lifted_ && !guarded_.empty());
}

void HostGuard::end_claim(uint64_t task) {
  if (claims_.empty()) return;
  const std::lock_guard lock(mutex_);
  if (const auto own = claims_.extract(task)) {
    for (const Claim& claim : own.mapped()) {
      if (!--guarded_[claim]) guarded_.erase(claim);
    }
  }
  while (!touches_.empty() &&
         (claims_.empty() || touches_.front().after < claims_.begin()->first)) {
    touches_.pop_front();
  }
}

void HostGuard::lift() {
  if (is_lifted_) return;
  const std::lock_guard lock(mutex_);
  collect_writes();
  for (const auto& entry : guarded_) protect(entry.first.pages, kOpen);
  is_lifted_ = true;
  PageTraps::set_armed(false);
}

void HostGuard::lower() {
  const std::lock_guard lock(mutex_);
  is_lifted_ = false;
  if (!guarded_.empty()) PageTraps::listen(*this);
  for (auto next = guarded_.begin(); next != guarded_.end(); ++next) {
    Claim& claim = const_cast<Claim&>(next->first);  // its pages are no part of the key
    const Allocation* allocation = memory_.find(claim.range.begin);
    if (!allocation || allocation->serial != claim.allocation) claim.pages = {};
    protect(claim.pages, protection_for(claim.writes));
  }
  PageTraps::set_armed(!guarded_.empty());
}

void HostGuard::after_fork() {
  new (&mutex_) std::recursive_mutex;
  release_poller();
  lift();
  claims_.clear(), guarded_.clear(), touches_.clear();
}

int HostGuard::protection_of(uint64_t page) const {
  int protection = kOpen;
  for (const auto& entry : guarded_) {
    if (entry.first.pages.holds(page, 1)) protection &= protection_for(entry.first.writes);
  }
  return protection;
}

bool HostGuard::is_claimed(AddressRange range) const {
  return std::any_of(guarded_.begin(), guarded_.end(),
                     [&](const auto& entry) { return overlap(entry.first.range, range); });
}

HostGuard::Touches& HostGuard::current() {
  if (touches_.empty() || touches_.back().after != last_claim_) touches_.push_back({last_claim_});
  return touches_.back();
}

Origin HostGuard::origin_if_guarded(AddressRange range) {
  std::unique_lock lock(mutex_);
  const auto has_some = [&](const auto& entry) { return overlap(entry.first.pages, range); };
  if (is_lifted_ || std::none_of(guarded_.begin(), guarded_.end(), has_some)) return {};
  lock.unlock();
  return Origin::of_access();
}

void HostGuard::open(uint64_t page, bool for_writing, Origin origin) {
  OpenPage& open = open_pages_[page];
  if (!open.before.empty()) return;
  // The host limits how many stretches a process's memory has.
  if (!protect({page, page + kPage}, for_writing ? kOpen : PROT_READ)) return lift();
  const auto* const bytes = reinterpret_cast<const uint8_t*>(page);
  if (for_writing) open = {{bytes, bytes + kPage}, origin};
}

// A store of what was there already changes nothing that a task could see.
void HostGuard::close(uint64_t page, const OpenPage& open) {
  const auto* const bytes = reinterpret_cast<const uint8_t*>(page);
  const std::vector<uint8_t>& before = open.before;
  ByteSet* written = nullptr;
  for (const auto& entry : guarded_) {
    const AddressRange range = entry.first.range;
    const uint64_t end = std::min(range.end, page + before.size());
    for (uint64_t at = std::max(range.begin, page); at < end; ++at) {
      if (bytes[at - page] == before[at - page]) continue;
      const uint64_t first = at;
      while (at < end && bytes[at - page] != before[at - page]) ++at;
      if (!written) {
        written = &current().written[open.is_stepped ? open.writer : open.writer.or_later()];
      }
      written->add(first, at);
    }
  }
  protect({page, page + kPage}, protection_of(page));
}

void HostGuard::collect_writes() {
  for (const auto& [page, open] : std::exchange(open_pages_, {})) close(page, open);
  stepped_pages_.clear();
}

// A store to a closed page faults twice, first as if it read.
bool HostGuard::on_fault(uint64_t address, bool& steps) {
  if (is_holding_) {
    has_held_ = true;
    sleep_until([&] { return !is_holding_; }, kLongestHold);
    is_holding_ = false;
    return true;
  }
  const Origin origin = origin_if_guarded({address, address + 1});
  const std::lock_guard lock(mutex_);
  const uint64_t page = address & -kPage;
  const int protection = is_lifted_ ? kOpen : protection_of(page);
  if (protection == kOpen) return false;
  const bool reads = protection == PROT_NONE && !open_pages_.count(page);
  const bool is_own = is_claimed({address, address + 1});
  if (reads && is_own) ++current().reads.try_emplace(address, Read{origin}).first->second.times;
  const bool is_new = !open_pages_.count(page) || open_pages_[page].before.empty();
  open(page, !reads, origin);
  if (reads && (steps = steps_left_)) --steps_left_, stepped_pages_.push_back(page);
  if (reads || !is_new || is_lifted_ || !PageTraps::kCanStep || !stores_left_ || !spare_stores_) {
    return true;
  }
  --stores_left_, --spare_stores_, steps = open_pages_[page].is_stepped = true;
  if (std::find(stepped_pages_.begin(), stepped_pages_.end(), page) == stepped_pages_.end()) {
    stepped_pages_.push_back(page);
    return true;
  }
  // Its first fault was no read, and repeating it is no poll.
  ++steps_left_;
  if (is_own) current().reads.try_emplace(address, Read{origin}).first->second.times = 1;
  return true;
}

void HostGuard::on_step() {
  const std::lock_guard lock(mutex_);
  for (const uint64_t page : std::exchange(stepped_pages_, {})) {
    const auto found = open_pages_.find(page);
    if (found == open_pages_.end()) continue;
    if (!found->second.before.empty() && !found->second.is_stepped) continue;
    close(page, found->second);
    open_pages_.erase(found);
  }
}

// The kernel does not fault on a protected page, but fails the call.
bool HostGuard::on_system_call(AddressRange range, bool writes) {
  const Origin origin = origin_if_guarded(range);
  const std::lock_guard lock(mutex_);
  bool was_guarded = false;
  for (const auto& entry : guarded_) {
    const AddressRange pages = entry.first.pages;
    const uint64_t end = std::min(pages.end, range.end);
    for (uint64_t page = std::max(pages.begin, range.begin & -kPage); page < end && !is_lifted_;
         page += kPage) {
      const auto found = open_pages_.find(page);
      was_guarded |= found == open_pages_.end() || (writes && found->second.before.empty());
      open(page, writes, origin);
    }
  }
  stepped_pages_.clear();
  if (!writes && is_claimed(range)) current().read_in_bulk[origin].add(range.begin, range.end);
  return was_guarded;
}

bool HostGuard::hold_poller() {
  {
    const std::lock_guard lock(mutex_);
    if (is_lifted_ || touches_.empty()) return false;
    const auto& reads = touches_.back().reads;
    const auto is_polled = [](const auto& read) { return read.second.times >= kReadsOfAPoll; };
    if (std::none_of(reads.begin(), reads.end(), is_polled)) return false;
    has_held_ = false, is_holding_ = true, steps_left_ = PageTraps::kMostSteps;
    collect_writes();
  }
  sleep_until([&] { return has_held_.load(); }, kMostToWaitForAPoller);
  return true;
}

uint64_t HostGuard::add_accesses(uint64_t task, bool omits_polls, Footprint& footprint,
                                 const std::function<bool(uint64_t)>& is_known) {
  const std::lock_guard lock(mutex_);
  uint64_t last = 0;
  for (const Touches& touches : touches_) {
    if (touches.after < task || is_known(touches.after)) continue;
    last = touches.after;
    for (const auto& [origin, bytes] : touches.written)
      footprint.add(Use::Write, origin, bytes, true);
    for (const auto& [origin, bytes] : touches.read_in_bulk)
      footprint.add(Use::Read, origin, bytes);
    for (const auto& [address, read] : touches.reads) {
      if (read.times < kReadsOfAPoll || !omits_polls)
        footprint.add(Use::Read, read.origin, address, 1);
    }
  }
  return last;
}

}  // namespace kernelproof::sim
