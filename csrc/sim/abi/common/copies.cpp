// Copying and filling memory. A call waits only where programs count on NVIDIA's runtime to.
#include "sim/abi/common/calls.h"
#include "sim/abi/common/nodes.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

// NVIDIA promises it of no pageable copy, but programs count on it for their small tables.
constexpr uint64_t kMostBytesThatLandAtOnce = 64 << 10;

enum class Call { Blocking, Async };

struct Rows {
  uint64_t address, pitch, slice_pitch = 0;
};

struct Extent {
  uint64_t width, height = 1, depth = 1;

  bool empty() const { return !width || !height || !depth; }
};

enum class Place { Pageable, Pinned, Device };

unsigned __int128 span_of(Rows rows, Extent extent) {
  return static_cast<unsigned __int128>(rows.pitch) * (extent.height - 1) +
         rows.slice_pitch * (extent.depth - 1) + extent.width;
}

void note_host_use(Job& job, Place place, Rows rows, Extent extent, bool writes) {
  if (place != Place::Pinned) return;
  job.host_uses.push_back({rows.address, uint64_t(rows.address + span_of(rows, extent)), writes});
}

// The runtime refuses a range that leaves its allocation. On a GPU it would not see a tensor's end.
const Allocation* resolve(AddressSpace& memory, uint64_t address, uint64_t bytes) try {
  return memory.resolve(address, bytes);
} catch (const Error& error) {
  if (memory.has_tensors && is_device_address(address)) {
    const Allocation* owner = memory.find(address);
    Finding finding{memory.diagnose(owner ? owner->device : 0, address, bytes).first,
                    text({"in a copy or a fill, ", error.what()})};
    finding.address = address, finding.launched_from = runtime().origin().place();
    runtime().machine.journal.add(finding);
  }
  throw;
}

Place place_of(AddressSpace& memory, Rows rows, Extent extent) {
  require(extent.width <= rows.pitch || extent.height * extent.depth == 1,
          Status::InvalidPitchValue, "a row is wider than its pitch");
  const unsigned __int128 span = span_of(rows, extent);
  require(span <= UINT64_MAX, Status::InvalidValue, "the size is too large");
  const Allocation* allocation = resolve(memory, rows.address, span);
  if (!allocation) return Place::Pageable;
  return allocation->kind == MemoryKind::Device ? Place::Device : Place::Pinned;
}

void copy_rows(AddressSpace& memory, Rows to, Rows from, Extent extent) {
  for (uint64_t slice = 0; slice < extent.depth; ++slice) {
    for (uint64_t row = 0; row < extent.height; ++row) {
      memory.copy(to.address + slice * to.slice_pitch + row * to.pitch,
                  from.address + slice * from.slice_pitch + row * from.pitch, extent.width);
    }
  }
}

// The memory was there when the work was issued, but may be gone when it runs.
template <class Transfer>
Node transfer_node(Runtime& cuda, NodeKind kind, bool shows_on_host, Transfer transfer) {
  const Work run = [&machine = cuda.machine, device = thread().device, transfer] {
    try {
      transfer();
    } catch (const Error& error) {
      machine.journal.add(Finding{FindingKind::UseAfterFree, text({"in a copy, ", error.what()})});
      machine.fail(device, {Status::IllegalAddress, error.what()});
    }
  };
  const bool copies = kind == NodeKind::Copy;
  return {kind,
          {copies ? JobKind::Copy : JobKind::Fill, copies ? "a copy" : "a fill", run, cuda.origin(),
           shows_on_host}};
}

// A copy whose ends have been looked at.
struct Route {
  Route(AddressSpace& memory, const CopyParameters& copy)
      : to(rows_of(copy.to)),
        from(rows_of(copy.from)),
        extent{copy.width, copy.height, copy.depth} {
    if (extent.empty()) return;
    target = place_of(memory, to, extent), source = place_of(memory, from, extent);
    const int direction = copy.direction;
    require(direction >= kHostToHost && direction <= kInferred, Status::InvalidMemcpyDirection,
            "there is no such direction");
    const auto fits = [](Place place, bool on_device) {
      return place != (on_device ? Place::Pageable : Place::Device);
    };
    require(direction == kInferred || (fits(target, direction & kHostToDevice) &&
                                       fits(source, direction & kDeviceToHost)),
            Status::InvalidValue, "the pointers do not fit the direction of the copy");
  }

  static Rows rows_of(const CopyParameters::End& end) {
    if (end.array) lacks("arrays");
    const uint64_t slice_pitch = end.pitch * end.rows;
    return {address_of(end.pointer) + end.z * slice_pitch + end.y * end.pitch + end.x, end.pitch,
            slice_pitch};
  }

  Rows to, from;
  Extent extent;
  Place target = Place::Device, source = Place::Device;
};

void copy(Runtime& cuda, const CopyParameters& parameters, void* handle, Call how) {
  Stream& stream = cuda.stream(handle);
  AddressSpace& memory = cuda.machine.memory;
  const Route route(memory, parameters);
  const Extent extent = route.extent;
  const Place target = route.target, source = route.source;
  if (extent.empty()) return;

  // The call returns once it has read pageable memory, which may be before the device has the data.
  const uint64_t slice = extent.width * extent.height, bytes = slice * extent.depth;
  const bool outlasts_call =
      how == Call::Async || (thread().vendor == Vendor::Nvidia && bytes > kMostBytesThatLandAtOnce);
  if (outlasts_call && source == Place::Pageable && target == Place::Device && !stream.capture) {
    if (how == Call::Blocking) cuda.synchronize(stream);
    const std::shared_ptr<uint8_t[]> staging(new uint8_t[bytes]);
    const Rows staged{address_of(staging.get()), extent.width, slice};
    copy_rows(memory, staged, route.from, extent);
    Node node = transfer_node(cuda, NodeKind::Copy, false,
                              [&memory, to = route.to, staged, extent, staging] {
                                copy_rows(memory, to, staged, extent);
                              });
    if (how == Call::Blocking) node.job.name = "a pageable copy that outlasts its call";
    return cuda.enqueue(stream, std::move(node));
  }

  const bool waits =
      how == Call::Blocking
          ? target != Place::Device || source != Place::Device
          : !stream.capture &&
                (target == Place::Pageable || (target != Place::Device && source != Place::Device));
  Node node = node_for(cuda, parameters);
  if (waits) node.job.shows_on_host = false, node.job.host_uses.clear();
  cuda.enqueue(stream, std::move(node));
  if (waits) cuda.synchronize(stream);
}

Status copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, Extent extent,
               int direction, void* stream, Call how) {
  return call([&](Runtime& cuda) {
    require(extent.empty() || extent.width <= std::min(to_pitch, from_pitch),
            Status::InvalidPitchValue, "a row is wider than its pitch");
    CopyParameters parameters = copy_of(to, from, extent.width, direction);
    parameters.to.pitch = to_pitch, parameters.from.pitch = from_pitch;
    parameters.height = extent.height;
    copy(cuda, parameters, stream, how);
  });
}

Status copy_symbol(const void* symbol, size_t offset, const void* other, size_t bytes,
                   int direction, bool to_symbol, void* stream, Call how) {
  return call([&](Runtime& cuda) {
    const AddressRange range = cuda.variable(symbol);
    require(range.holds(range.begin + offset, bytes), Status::InvalidValue,
            "the copy runs past the end of the variable");
    void *variable = pointer_to(range.begin + offset), *rest = const_cast<void*>(other);
    copy(cuda, copy_of(to_symbol ? variable : rest, to_symbol ? rest : variable, bytes, direction),
         stream, how);
  });
}

Status fill(const FillParameters& parameters, void* handle, Call how) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    if (!parameters.width || !parameters.height) return;
    Node node = node_for(cuda, parameters);
    const bool waits = how == Call::Blocking && node.job.shows_on_host;
    cuda.enqueue(stream, std::move(node));
    if (waits) cuda.synchronize(stream);
  });
}

}  // namespace

CopyParameters copy_of(void* to, const void* from, size_t bytes, int direction) {
  return {{nullptr, 0, 0, 0, const_cast<void*>(from), bytes, bytes, 1},
          {nullptr, 0, 0, 0, to, bytes, bytes, 1},
          bytes,
          1,
          1,
          direction};
}

Node node_for(Runtime& cuda, const CopyParameters& copy) {
  AddressSpace& memory = cuda.machine.memory;
  const Route route(memory, copy);
  Node node = transfer_node(cuda, NodeKind::Copy, route.target != Place::Device, [&memory, route] {
    copy_rows(memory, route.to, route.from, route.extent);
  });
  note_host_use(node.job, route.source, route.from, route.extent, false);
  note_host_use(node.job, route.target, route.to, route.extent, true);
  node.parameters = copy;
  return node;
}

Node node_for(Runtime& cuda, const FillParameters& fill) {
  AddressSpace& memory = cuda.machine.memory;
  const uint32_t size = fill.value_bytes;
  require((size == 1 || size == 2 || size == 4) && address_of(fill.pointer) % size == 0 &&
              fill.width <= SIZE_MAX / size,
          Status::InvalidValue, "the values are not aligned words of 1, 2 or 4 bytes");
  const Rows to{address_of(fill.pointer), fill.pitch};
  const Extent extent{fill.width * size, fill.height};
  const Place target = place_of(memory, to, extent);
  require(target != Place::Pageable, Status::InvalidValue, "the pointer is not device memory");
  const uint32_t value = fill.value & low_bits(8 * size);
  Node node = transfer_node(cuda, NodeKind::Fill, target == Place::Pinned, [=, &memory] {
    for (uint64_t row = 0; row < extent.height; ++row) {
      memory.fill(to.address + row * to.pitch, value, extent.width, size);
    }
  });
  note_host_use(node.job, target, to, extent, true);
  node.parameters = fill;
  return node;
}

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

KP_EXPORT Status cudaMemcpy3D(const CopyParameters* parameters) {
  return call([&](Runtime& cuda) { copy(cuda, given(parameters), nullptr, Call::Blocking); });
}

KP_EXPORT Status cudaMemcpy3DAsync(const CopyParameters* parameters, void* stream) {
  return call([&](Runtime& cuda) { copy(cuda, given(parameters), stream, Call::Async); });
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
    copy(cuda, copy_of(to, from, bytes, kDeviceToDevice), nullptr, Call::Blocking);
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
  return fill({pointer, bytes, uint32_t(value), 1, bytes, 1}, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemsetAsync(void* pointer, int value, size_t bytes, void* stream) {
  return fill({pointer, bytes, uint32_t(value), 1, bytes, 1}, stream, Call::Async);
}

KP_EXPORT Status cudaMemset2D(void* pointer, size_t pitch, int value, size_t width, size_t height) {
  return fill({pointer, pitch, uint32_t(value), 1, width, height}, nullptr, Call::Blocking);
}

KP_EXPORT Status cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width,
                                   size_t height, void* stream) {
  return fill({pointer, pitch, uint32_t(value), 1, width, height}, stream, Call::Async);
}

// The driver's calls name the direction of a copy, and the width of a fill's values. HIP has them
// too.
template <Direction direction>
Status copy_one_way(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, direction);
}

template <Direction direction>
Status copy_one_way_async(void* to, const void* from, size_t bytes, void* stream) {
  return cudaMemcpyAsync(to, from, bytes, direction, stream);
}

template <class Word>
Status fill_words(void* pointer, Word value, size_t count) {
  return fill({pointer, 0, value, sizeof value, count, 1}, nullptr, Call::Blocking);
}

template <class Word>
Status fill_words_async(void* pointer, Word value, size_t count, void* stream) {
  return fill({pointer, 0, value, sizeof value, count, 1}, stream, Call::Async);
}

KP_PER_THREAD(cudaMemcpy, _ptds);
KP_PER_THREAD(cudaMemcpy3D, _ptds);
KP_PER_THREAD(cudaMemcpy3DAsync, _ptsz);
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

KP_DRIVER_PER_THREAD(copy_one_way<kInferred>, cuMemcpy, _ptds);
KP_DRIVER_PER_THREAD(copy_one_way<kHostToDevice>, cuMemcpyHtoD_v2, _ptds);
KP_DRIVER_PER_THREAD(copy_one_way<kDeviceToHost>, cuMemcpyDtoH_v2, _ptds);
KP_DRIVER_PER_THREAD(copy_one_way<kDeviceToDevice>, cuMemcpyDtoD_v2, _ptds);
KP_DRIVER_PER_THREAD(fill_words<uint8_t>, cuMemsetD8_v2, _ptds);
KP_DRIVER_PER_THREAD(fill_words<uint16_t>, cuMemsetD16_v2, _ptds);
KP_DRIVER_PER_THREAD(fill_words<uint32_t>, cuMemsetD32_v2, _ptds);
KP_DRIVER_PER_THREAD(copy_one_way_async<kInferred>, cuMemcpyAsync, _ptsz);
KP_DRIVER_PER_THREAD(copy_one_way_async<kHostToDevice>, cuMemcpyHtoDAsync_v2, _ptsz);
KP_DRIVER_PER_THREAD(copy_one_way_async<kDeviceToHost>, cuMemcpyDtoHAsync_v2, _ptsz);
KP_DRIVER_PER_THREAD(copy_one_way_async<kDeviceToDevice>, cuMemcpyDtoDAsync_v2, _ptsz);
KP_DRIVER_PER_THREAD(fill_words_async<uint8_t>, cuMemsetD8Async, _ptsz);
KP_DRIVER_PER_THREAD(fill_words_async<uint16_t>, cuMemsetD16Async, _ptsz);
KP_DRIVER_PER_THREAD(fill_words_async<uint32_t>, cuMemsetD32Async, _ptsz);
KP_HIP(copy_one_way<kHostToDevice>, hipMemcpyHtoD);
KP_HIP(copy_one_way_async<kHostToDevice>, hipMemcpyHtoDAsync);
KP_HIP(copy_one_way<kDeviceToHost>, hipMemcpyDtoH);
KP_HIP(copy_one_way_async<kDeviceToHost>, hipMemcpyDtoHAsync);
KP_HIP(copy_one_way<kDeviceToDevice>, hipMemcpyDtoD);
KP_HIP(copy_one_way_async<kDeviceToDevice>, hipMemcpyDtoDAsync);
KP_HIP(fill_words<uint16_t>, hipMemsetD16);
KP_HIP(fill_words_async<uint16_t>, hipMemsetD16Async);
KP_HIP(fill_words<uint32_t>, hipMemsetD32);
KP_HIP(fill_words_async<uint32_t>, hipMemsetD32Async);

}  // namespace kernelproof::sim::abi
