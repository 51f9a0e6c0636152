// The touches of global memory in the running launch, which all its host threads add to.
#pragma once

#include <atomic>
#include <mutex>

#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

// A touch never changes or moves, so many sectors can share one, and none needs a lock to read it.
class TouchStore {
 public:
  const Touch& operator[](uint32_t number) const {
    return chunks_[number >> kChunkBits].load(std::memory_order_relaxed)[number % kChunk];
  }
  uint32_t size() const { return next_.load(std::memory_order_relaxed); }

  uint32_t add(const Touch& touch) {
    const uint32_t number = next_++;
    std::atomic<Touch*>& chunk = chunks_[number >> kChunkBits];
    if (!chunk) {
      const std::lock_guard lock(mutex_);
      if (!chunk) chunk = owned_.emplace_back(new ZeroedArray<Touch>(kChunk))->data();
    }
    chunk.load()[number % kChunk] = touch;
    return number;
  }

  void clear() {
    for (; owned_.size() > 1; owned_.pop_back()) chunks_[owned_.size() - 1] = nullptr;
    next_ = 1;
  }

 private:
  static constexpr uint32_t kChunkBits = 18, kChunk = 1 << kChunkBits;

  std::atomic<uint32_t> next_{1};
  std::atomic<Touch*> chunks_[1 << (32 - kChunkBits)] = {};
  std::mutex mutex_;
  std::vector<std::unique_ptr<ZeroedArray<Touch>>> owned_;
};

}  // namespace kernelproof::sim
