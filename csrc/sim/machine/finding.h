// Something that a kernel did wrong, or that the simulator could not run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sim/machine/device_model.h"

namespace kernelproof::sim {

enum class FindingKind {
  OutOfBounds,
  Misaligned,
  UseAfterFree,
  WrongDevice,
  Uninitialised,
  SharedRace,
  GlobalRace,
  StreamRace,
  HostRace,
  BarrierDivergence,
  AsyncCopyNotAwaited,
  LoadNotAwaited,
  WgmmaNotAwaited,
  InvalidTensorMap,
  NeverEnds,
  Trap,
  Unsupported,
  BadImage,
};

struct Finding {
  FindingKind kind;
  std::string detail;
  std::string kernel;
  std::optional<Dim3> block, thread;
  std::optional<uint64_t> address;
  std::string instruction, source, caller;
  uint64_t count = 1;         // how often this launch did the same on the same line
  std::string launched_from;  // the host's lines

  std::string json() const;
};

}  // namespace kernelproof::sim
