#include "sim/machine/address_space.h"

#include <cstring>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// The gap around each allocation: a wild index is unlikely to land in a neighbour.
constexpr uint64_t kGapBytes = 64 << 20;

uint64_t size_of(const Allocation& allocation) {
  return allocation.range.end - allocation.range.begin;
}

uint64_t weight_of(const Allocation& allocation) {
  return std::min<uint64_t>(size_of(allocation), 16 << 20);
}

std::string describe(AddressRange range) {
  return text({"the allocation of ", range.end - range.begin, " bytes at ", hex(range.begin)});
}

uint8_t* host_pointer(const Allocation* allocation, uint64_t address) {
  return allocation ? allocation->at(address) : reinterpret_cast<uint8_t*>(address);
}

}  // namespace

uint64_t AddressSpace::allocate(MemoryKind kind, int device, uint64_t bytes) {
  uint64_t base;
  if (kind == MemoryKind::Device) {
    base = next_address_ + kGapBytes;
  } else {
    void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(host != MAP_FAILED, Status::MemoryAllocation, "the host is out of memory");
    base = reinterpret_cast<uint64_t>(host);
  }
  live_.emplace(base, std::make_unique<Allocation>(kind, device, base, bytes, ++allocations_));
  if (kind == MemoryKind::Device) {
    next_address_ = base + (bytes / kGapBytes + 1) * kGapBytes;
    used_[device] += bytes;
  }
  if (kind == MemoryKind::Managed) managed_.insert(base);
  return base;
}

void AddressSpace::register_host(int device, uint64_t address, uint64_t bytes) {
  const auto next = live_.lower_bound(address);
  require(!find(address) && (next == live_.end() || next->first - address >= bytes),
          Status::HostMemoryAlreadyRegistered, "the range is already known to the device");
  live_.emplace(address, std::make_unique<Allocation>(MemoryKind::Registered, device, address,
                                                      bytes, ++allocations_));
}

void AddressSpace::release(const Allocation& allocation) {
  const AddressRange range = allocation.range;
  if (allocation.freed_at != UINT64_MAX) {
    retired_weight_ -= weight_of(allocation);
  } else if (allocation.kind == MemoryKind::Device) {
    used_[allocation.device] -= size_of(allocation);
  } else if (allocation.kind != MemoryKind::Registered) {
    munmap(reinterpret_cast<void*>(range.begin), size_of(allocation));
  }
  freed_[range.begin] = range.end;
  managed_.erase(range.begin);
  auto entry = live_.extract(range.begin);
  if (released) released->push_back(std::move(entry.mapped()));
}

void AddressSpace::retire(Allocation& allocation, uint64_t last_user) {
  allocation.freed_at = last_user;
  used_[allocation.device] -= size_of(allocation);
  freed_[allocation.range.begin] = allocation.range.end;
  retired_.emplace_back(last_user, allocation.range.begin);
  retired_weight_ += weight_of(allocation);
}

void AddressSpace::release_retired(uint64_t first_pending) {
  for (; !retired_.empty() && retired_.front().first < first_pending; retired_.pop_front()) {
    const auto found = live_.find(retired_.front().second);  // unless its device was reset
    if (found != live_.end()) release(*found->second);
  }
}

void AddressSpace::release_device(int device) {
  for (auto next = live_.begin(); next != live_.end();) {
    const Allocation& allocation = *(next++)->second;
    if (allocation.device == device) release(allocation);
  }
  peers_.erase(peers_.lower_bound({device, 0}), peers_.lower_bound({device + 1, 0}));
}

Allocation* AddressSpace::find(uint64_t address) const {
  const auto next = live_.upper_bound(address);
  if (next == live_.begin()) return nullptr;
  Allocation* before = std::prev(next)->second.get();
  return address < before->range.end && now <= before->freed_at ? before : nullptr;
}

std::vector<const Allocation*> AddressSpace::on_host(size_t most) const {
  std::vector<const Allocation*> found;
  for (const auto& [address, allocation] : live_) {
    if (is_device_address(address) || found.size() == most) break;
    found.push_back(allocation.get());
  }
  return found;
}

Allocation* AddressSpace::resolve(uint64_t address, uint64_t bytes) const {
  require(address != 0, Status::InvalidValue, "the pointer is null");
  Allocation* allocation = find(address);
  if (allocation ? allocation->range.holds(address, bytes) : !is_device_address(address)) {
    return allocation;
  }
  const int device = allocation ? allocation->device : 0;
  throw Error(Status::InvalidValue, text({"the range of ", bytes, " bytes at ", hex(address), " ",
                                          diagnose(device, address, bytes).second}));
}

void AddressSpace::note_store(const Allocation& target, uint64_t to, const uint8_t* data,
                              uint64_t bytes) const {
  const bool same = target.is_initialised(to, bytes) && !std::memcmp(target.at(to), data, bytes);
  const auto is_set = [](uint8_t byte) { return byte != 0; };  // zeros clear a flag, not raise it
  footprint->add(same ? Use::Rewrite : Use::Write, to, bytes,
                 std::any_of(data, data + bytes, is_set));
}

Allocation* AddressSpace::in_use(uint64_t address, uint64_t bytes) const {
  if (!rehearsal) return resolve(address, bytes);
  const Allocation* const owner = find(address);
  if (owner && owner->range.holds(address, bytes))
    return &rehearsal->copy_of(*owner, address, bytes);
  if (owner || is_device_address(address)) throw Rehearsal::CutShort();
  return nullptr;
}

void AddressSpace::copy(uint64_t to, uint64_t from, uint64_t bytes) {
  if (bytes == 0) return;
  Allocation* target = in_use(to, bytes);
  const Allocation* source = in_use(from, bytes);
  if (footprint && source) footprint->add(Use::Read, from, bytes);
  if (footprint && target) note_store(*target, to, host_pointer(source, from), bytes);
  if (rehearsal && !target) return;
  std::memmove(host_pointer(target, to), host_pointer(source, from), bytes);
  if (target && source) {
    target->copy_initialised(to, *source, from, bytes);
  } else if (target) {
    target->set_initialised(to, bytes);
  }
}

void AddressSpace::fill(uint64_t to, uint32_t value, uint64_t bytes, uint32_t value_bytes) {
  if (bytes == 0) return;
  Allocation* target = in_use(to, bytes);
  if (rehearsal && !target) throw Rehearsal::CutShort();
  require(target, Status::InvalidValue, "the pointer is not device memory");
  if (!footprint && !value && bytes == size_of(*target) && target->kind == MemoryKind::Device) {
    return target->clear();
  }
  uint8_t block[4096];
  for (size_t at = 0; at < std::min(bytes, sizeof block); at += value_bytes) {
    std::memcpy(block + at, &value, value_bytes);
  }
  for (uint64_t done = 0; done < bytes; done += sizeof block) {
    const uint64_t count = std::min(bytes - done, sizeof block);
    if (footprint) note_store(*target, to + done, block, count);
    std::memcpy(target->at(to + done), block, count);
  }
  target->set_initialised(to, bytes);
}

bool AddressSpace::set_peer_access(int device, int peer, bool enabled) {
  return enabled ? peers_.insert({device, peer}).second : peers_.erase({device, peer}) != 0;
}

bool AddressSpace::reaches(int device, const Allocation& allocation) const {
  return allocation.kind != MemoryKind::Device || allocation.device == device ||
         peers_.count({device, allocation.device});
}

const Allocation* AddressSpace::nearest(uint64_t address) const {
  const auto next = live_.upper_bound(address);
  if (next != live_.end() && next->first - address < kGapBytes / 2) return next->second.get();
  if (next == live_.begin()) return nullptr;
  const Allocation* before = std::prev(next)->second.get();
  return address < before->range.end + kGapBytes ? before : nullptr;
}

std::pair<FindingKind, std::string> AddressSpace::diagnose(int device, uint64_t address,
                                                           uint64_t bytes) const {
  const Allocation* owner = find(address);
  if (owner && !reaches(device, *owner)) {
    return {FindingKind::WrongDevice, text({"is memory of device ", owner->device,
                                            ", but the kernel runs on device ", device})};
  }
  if (owner && owner->range.holds(address, bytes)) {
    return {FindingKind::OutOfBounds,
            text({"touches a guard band, at offset ", address - owner->range.begin, " of ",
                  describe(owner->range)})};
  }
  if (owner) return {FindingKind::OutOfBounds, "runs past the end of " + describe(owner->range)};

  const auto next_freed = freed_.upper_bound(address);
  if (next_freed != freed_.begin() && address < std::prev(next_freed)->second) {
    const auto [begin, end] = *std::prev(next_freed);
    return {FindingKind::UseAfterFree, "is in " + describe({begin, end}) + ", which was freed"};
  }
  if (const Allocation* neighbour = is_device_address(address) ? nearest(address) : nullptr) {
    const AddressRange range = neighbour->range;
    return {FindingKind::OutOfBounds,
            address < range.begin
                ? text({"is ", range.begin - address, " bytes before ", describe(range)})
                : text({"is ", address - range.end, " bytes after ", describe(range)})};
  }
  return {FindingKind::OutOfBounds, is_device_address(address)
                                        ? "is in no allocation"
                                        : "is not device memory: a null or host pointer?"};
}

}  // namespace kernelproof::sim
