// Copying and filling memory. A call waits only where programs count on NVIDIA's runtime to.
#include "sim/runtime/api/per_thread.h"

namespace kernelproof::sim::api {
namespace {

enum Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kInferred };
enum class Call { Blocking, Async };

struct Rows {
  uint64_t address, pitch;
};

struct Extent {
  uint64_t width, height = 1;
};

enum class Place { Pageable, Pinned, Device };

Place place_of(AddressSpace& memory, Rows rows, Extent extent) {
  require(extent.width <= rows.pitch, Status::InvalidPitchValue, "a row is wider than its pitch");
  uint64_t span;
  require(!__builtin_mul_overflow(rows.pitch, extent.height - 1, &span) &&
              !__builtin_add_overflow(span, extent.width, &span),
          Status::InvalidValue, "the size is too large");
  const Allocation* allocation = memory.resolve(rows.address, span);
  if (!allocation) return Place::Pageable;
  return allocation->kind == MemoryKind::Device ? Place::Device : Place::Pinned;
}

void copy_rows(AddressSpace& memory, Rows to, Rows from, Extent extent) {
  for (uint64_t row = 0; row < extent.height; ++row) {
    memory.copy(to.address + row * to.pitch, from.address + row * from.pitch, extent.width);
  }
}

// The memory was there when the work was issued, but may be gone when it runs.
template <class Transfer>
void enqueue_transfer(Machine& machine, Stream& stream, Transfer transfer) {
  machine.streams.enqueue(stream, [&machine, device = stream.device, transfer] {
    try {
      transfer();
    } catch (const Error& error) {
      machine.journal.add(Finding{FindingKind::UseAfterFree, text({"in a copy, ", error.what()})});
      machine.fail(device, {Status::IllegalAddress, error.what()});
    }
  });
}

void check_direction(int direction, Place to, Place from) {
  require(direction >= kHostToHost && direction <= kInferred, Status::InvalidMemcpyDirection,
          "there is no such direction");
  if (direction == kInferred) return;
  const auto fits = [](Place place, bool on_device) {
    return place != (on_device ? Place::Pageable : Place::Device);
  };
  require(fits(to, direction & kHostToDevice) && fits(from, direction & kDeviceToHost),
          Status::InvalidValue, "the pointers do not fit the direction of the copy");
}

void copy(Runtime& cuda, Rows to, Rows from, Extent extent, int direction, void* handle, Call how) {
  Stream& stream = cuda.stream(handle);
  if (!extent.width || !extent.height) return;
  AddressSpace& memory = cuda.machine.memory;
  const Place target = place_of(memory, to, extent), source = place_of(memory, from, extent);
  check_direction(direction, target, source);

  // The call returns once it has read pageable memory, which may be before the device has the data.
  if (how == Call::Async && source == Place::Pageable && target == Place::Device &&
      !stream.capture) {
    const std::shared_ptr<uint8_t[]> staging(new uint8_t[extent.width * extent.height]);
    const Rows staged{address_of(staging.get()), extent.width};
    copy_rows(memory, staged, from, extent);
    return enqueue_transfer(cuda.machine, stream, [&memory, to, staged, extent, staging] {
      copy_rows(memory, to, staged, extent);
    });
  }

  enqueue_transfer(cuda.machine, stream,
                   [&memory, to, from, extent] { copy_rows(memory, to, from, extent); });
  const bool waits =
      how == Call::Blocking
          ? target != Place::Device || source != Place::Device
          : !stream.capture &&
                (target == Place::Pageable || (target != Place::Device && source != Place::Device));
  if (waits) cuda.synchronize(stream);
}

Status copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, Extent extent,
               int direction, void* stream, Call how) {
  return call([&](Runtime& cuda) {
    copy(cuda, {address_of(to), to_pitch}, {address_of(from), from_pitch}, extent, direction,
         stream, how);
  });
}

Status copy_symbol(const void* symbol, size_t offset, const void* other, size_t bytes,
                   int direction, bool to_symbol, void* stream, Call how) {
  return call([&](Runtime& cuda) {
    const AddressRange range = cuda.variable(symbol);
    require(range.holds(range.begin + offset, bytes), Status::InvalidValue,
            "the copy runs past the end of the variable");
    const Rows variable{range.begin + offset, bytes}, rest{address_of(other), bytes};
    copy(cuda, to_symbol ? variable : rest, to_symbol ? rest : variable, {bytes}, direction, stream,
         how);
  });
}

Status fill(void* pointer, size_t pitch, int value, Extent extent, void* handle, Call how) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    if (!extent.width || !extent.height) return;
    AddressSpace& memory = cuda.machine.memory;
    const Rows to{address_of(pointer), pitch};
    const Place target = place_of(memory, to, extent);
    require(target != Place::Pageable, Status::InvalidValue, "the pointer is not device memory");
    enqueue_transfer(cuda.machine, stream, [&memory, to, value, extent] {
      for (uint64_t row = 0; row < extent.height; ++row) {
        memory.fill(to.address + row * to.pitch, value, extent.width);
      }
    });
    if (how == Call::Blocking && target == Place::Pinned) cuda.synchronize(stream);
  });
}

}  // namespace

KP_EXPORT Status cudaMemcpy(void* to, const void* from, size_t bytes, int direction) {
  return copy_2d(to, bytes, from, bytes, {bytes}, direction, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, int direction,
                                 void* stream) {
  return copy_2d(to, bytes, from, bytes, {bytes}, direction, stream, Call::Async);
}

KP_EXPORT Status cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, int direction) {
  return copy_2d(to, to_pitch, from, from_pitch, {width, height}, direction, nullptr,
                 Call::Blocking);
}

KP_EXPORT Status cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                   size_t width, size_t height, int direction, void* stream) {
  return copy_2d(to, to_pitch, from, from_pitch, {width, height}, direction, stream, Call::Async);
}

KP_EXPORT Status cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes,
                                     void* stream) {
  return cudaMemcpyAsync(to, from, bytes, kDeviceToDevice, stream);
}

// It is ordered against all the work of both devices.
KP_EXPORT Status cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                                size_t bytes) {
  return call([&](Runtime& cuda) {
    for (const int device : {cuda.device(), to_device, from_device}) {
      cuda.machine.check_device(device);
      cuda.machine.streams.synchronize_device(device);
    }
    copy(cuda, {address_of(to), bytes}, {address_of(from), bytes}, {bytes}, kDeviceToDevice,
         nullptr, Call::Blocking);
    cuda.synchronize(cuda.stream(nullptr));
  });
}

KP_EXPORT Status cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, int direction) {
  return copy_symbol(symbol, offset, from, bytes, direction, true, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                         size_t offset, int direction, void* stream) {
  return copy_symbol(symbol, offset, from, bytes, direction, true, stream, Call::Async);
}

KP_EXPORT Status cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                      int direction) {
  return copy_symbol(symbol, offset, to, bytes, direction, false, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes,
                                           size_t offset, int direction, void* stream) {
  return copy_symbol(symbol, offset, to, bytes, direction, false, stream, Call::Async);
}

KP_EXPORT Status cudaMemset(void* pointer, int value, size_t bytes) {
  return fill(pointer, bytes, value, {bytes}, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemsetAsync(void* pointer, int value, size_t bytes, void* stream) {
  return fill(pointer, bytes, value, {bytes}, stream, Call::Async);
}

KP_EXPORT Status cudaMemset2D(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return fill(pointer, pitch, value, {width, height}, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width,
                                   size_t height, void* stream) {
  return fill(pointer, pitch, value, {width, height}, stream, Call::Async);
}

KP_PER_THREAD(cudaMemcpy, _ptds);
KP_PER_THREAD(cudaMemcpy2D, _ptds);
KP_PER_THREAD(cudaMemcpyToSymbol, _ptds);
KP_PER_THREAD(cudaMemcpyFromSymbol, _ptds);
KP_PER_THREAD(cudaMemset, _ptds);
KP_PER_THREAD(cudaMemset2D, _ptds);
KP_PER_THREAD(cudaMemcpyAsync, _ptsz);
KP_PER_THREAD(cudaMemcpy2DAsync, _ptsz);
KP_PER_THREAD(cudaMemcpyToSymbolAsync, _ptsz);
KP_PER_THREAD(cudaMemcpyFromSymbolAsync, _ptsz);
KP_PER_THREAD(cudaMemsetAsync, _ptsz);
KP_PER_THREAD(cudaMemset2DAsync, _ptsz);

}  // namespace kernelproof::sim::api
