// What the guest needs to compute torch's own operators on the host: a place on a stream, and then
// the bytes of strided tensors. A tensor is an address and a layout, which is the size of an
// element, the number of dimensions, their sizes and their strides. A mask has a byte for each
// element, in row-major order.
#include <algorithm>

#include "sim/abi/common/runtime.h"
#include "sim/machine/setting.h"

namespace kernelproof::sim::abi {
namespace {

class Strided {
 public:
  Strided(uint64_t address, const int64_t* layout) : address_(address), element_(layout[0]) {
    for (int axis = 0; axis < layout[1]; ++axis) {
      axes_.push_back({layout[2 + axis], layout[2 + layout[1] + axis] * element_});
    }
  }

  uint64_t span() const {
    uint64_t bytes = element_;
    for (const Axis& axis : axes_) bytes += (axis.size - 1) * axis.stride;
    return bytes;
  }

  // Calls visit(address, bytes) for each element in turn.
  template <class Visit>
  void for_each_element(Visit visit) const {
    walk(axes_.data(), axes_.size(), address_, [&](uint64_t at) { visit(at, element_); });
  }

  // The same for stretches that together are the elements, or those in the mask.
  template <class Visit>
  void for_each_stretch(const uint8_t* mask, Visit visit) const {
    if (mask) {
      return for_each_element(
          [&](uint64_t at, uint64_t bytes) { *mask++ ? visit(at, bytes) : void(); });
    }
    std::vector<Axis> axes;
    std::copy_if(axes_.begin(), axes_.end(), std::back_inserter(axes),
                 [](Axis axis) { return axis.size > 1 && axis.stride; });
    std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.stride > b.stride; });
    int64_t bytes = element_;
    for (; !axes.empty() && axes.back().stride == bytes; axes.pop_back()) bytes *= axes.back().size;
    walk(axes.data(), axes.size(), address_, [&](uint64_t at) { visit(at, bytes); });
  }

 private:
  struct Axis {
    int64_t size, stride;
  };

  template <class Visit>
  static void walk(const Axis* axes, size_t count, uint64_t at, const Visit& visit) {
    if (!count) return visit(at);
    for (int64_t index = 0; index < axes->size; ++index) {
      walk(axes + 1, count - 1, at + index * axes->stride, visit);
    }
  }

  uint64_t address_;
  int64_t element_;
  std::vector<Axis> axes_;
};

// These run inside a job, which holds the lock, on tensors that have been located.
Allocation& owner_of(uint64_t address) { return *runtime().machine.memory.find(address); }

}  // namespace

// Queues compute(ticket). `is_captured` says whether a graph took it, and so may run it many times.
KP_EXPORT Status kernelproof_sim_queue(int device, void* handle, const char* name,
                                       const char* origin, void (*compute)(uint64_t),
                                       uint64_t ticket, bool counts, bool* is_captured) {
  const Setting on(thread().device, device);
  const Setting unseen(thread().last_error, Status::Success);  // the guest raises it itself
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    *is_captured = bool(stream.capture);
    const Work run = [&journal = cuda.machine.journal, name = std::string(name), compute, ticket,
                      counts] {
      if (counts) journal.add_host_op(name);
      compute(ticket);
    };
    cuda.enqueue(stream,
                 {NodeKind::Kernel, {JobKind::HostOp, name, run, Origin::in_python(origin)}});
  });
}

// Where the host finds the tensor. Files a finding, and gives null, if it has no memory.
KP_EXPORT void* kernelproof_sim_locate(uint64_t address, const int64_t* layout, const char* user) {
  Machine& machine = runtime().machine;
  const uint64_t bytes = Strided(address, layout).span();
  const Allocation* allocation = machine.memory.find(address);
  if (allocation && allocation->range.holds(address, bytes)) return allocation->at(address);
  const auto [kind, why] =
      machine.memory.diagnose(allocation ? allocation->device : 0, address, bytes);
  Finding finding{kind, text({"a tensor of ", user, " ", why})};
  finding.address = address;
  machine.journal.add(finding);
  return nullptr;
}

// Whether any element has a byte that nothing has written. If so, `mask` can be told which.
KP_EXPORT bool kernelproof_sim_find_unwritten(uint64_t address, const int64_t* layout,
                                              uint8_t* mask) {
  const Allocation& owner = owner_of(address);
  const Strided tensor(address, layout);
  bool any = false;
  if (mask) {
    tensor.for_each_element(
        [&](uint64_t at, uint64_t bytes) { any |= * mask++ = !owner.is_initialised(at, bytes); });
  } else if (!owner.is_initialised(address, tensor.span())) {
    tensor.for_each_stretch(nullptr, [&](uint64_t at, uint64_t bytes) {
      any = any || !owner.is_initialised(at, bytes);
    });
  }
  return any;
}

// All of the tensor is written now, but for the elements in `unwritten`.
KP_EXPORT void kernelproof_sim_mark_written(uint64_t address, const int64_t* layout,
                                            const uint8_t* unwritten) {
  Allocation& owner = owner_of(address);
  const Strided tensor(address, layout);
  tensor.for_each_stretch(nullptr,
                          [&](uint64_t at, uint64_t bytes) { owner.set_initialised(at, bytes); });
  if (!unwritten) return;
  tensor.for_each_stretch(unwritten,
                          [&](uint64_t at, uint64_t bytes) { owner.set_uninitialised(at, bytes); });
}

// Whether another stream's work is unordered with this job, so that what it touches matters.
KP_EXPORT bool kernelproof_sim_is_traced() { return runtime().machine.memory.footprint; }

KP_EXPORT void kernelproof_sim_touch(uint64_t address, const int64_t* layout, Use use,
                                     const uint8_t* mask) {
  Footprint& footprint = *runtime().machine.memory.footprint;
  Strided(address, layout).for_each_stretch(mask, [&](uint64_t at, uint64_t bytes) {
    footprint.add(use, at, bytes);
  });
}

enum class Complaint { Unwritten, Failure, Lacking };

// A failure is an operator's error, which on hardware is a kernel's assertion.
KP_EXPORT void kernelproof_sim_complain(Complaint complaint, int device, const char* detail,
                                        const char* origin) {
  call([&](Runtime& cuda) {
    Finding finding{complaint == Complaint::Unwritten ? FindingKind::Uninitialised
                    : complaint == Complaint::Failure ? FindingKind::Trap
                                                      : FindingKind::Unsupported,
                    detail};
    finding.launched_from = origin;
    cuda.machine.journal.add(finding);
    if (complaint == Complaint::Unwritten || !cuda.machine.is_performing()) return;
    cuda.machine.fail(
        device, {complaint == Complaint::Failure ? Status::Assert : Status::NotSupported, detail});
  });
}

KP_EXPORT void kernelproof_sim_note(const char* note) {
  call([&](Runtime& cuda) { cuda.machine.journal.add_note(note); });
}

}  // namespace kernelproof::sim::abi
