// Objects that a program names by opaque handles.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>

#include "sim/machine/status.h"

namespace kernelproof::sim {

// No two handles are equal, even across tables, so a stale or mistaken one is always noticed.
void* fresh_handle();

template <class T>
class Handles {
 public:
  explicit Handles(const char* complaint) : complaint_(complaint) {}

  void* add(T object) { return objects_.emplace(fresh_handle(), std::move(object)).first->first; }
  bool has(const void* handle) const { return objects_.count(const_cast<void*>(handle)); }

  T& operator[](const void* handle) {
    require(has(handle), Status::InvalidResourceHandle, complaint_);
    return objects_.find(const_cast<void*>(handle))->second;
  }

  void remove(void* handle) {
    require(objects_.erase(handle), Status::InvalidResourceHandle, complaint_);
  }

  template <class Predicate>
  void remove_if(Predicate predicate) {
    for (auto entry = objects_.begin(); entry != objects_.end();) {
      entry = predicate(entry->second) ? objects_.erase(entry) : std::next(entry);
    }
  }

  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }

 private:
  const char* complaint_;
  std::map<void*, T> objects_;
};

}  // namespace kernelproof::sim
