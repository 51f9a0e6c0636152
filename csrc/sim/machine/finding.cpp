#include "sim/machine/finding.h"

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

const char* name_of(FindingKind kind) {
  switch (kind) {
    case FindingKind::OutOfBounds: return "out-of-bounds";
    case FindingKind::Misaligned: return "misaligned";
    case FindingKind::UseAfterFree: return "use-after-free";
    case FindingKind::WrongDevice: return "wrong-device";
    case FindingKind::Uninitialised: return "uninitialised";
    case FindingKind::SharedRace: return "shared-race";
    case FindingKind::GlobalRace: return "global-race";
    case FindingKind::StreamRace: return "stream-race";
    case FindingKind::HostRace: return "host-race";
    case FindingKind::BarrierDivergence: return "barrier-divergence";
    case FindingKind::AsyncCopyNotAwaited: return "async-copy-not-awaited";
    case FindingKind::LoadNotAwaited: return "load-not-awaited";
    case FindingKind::WgmmaNotAwaited: return "wgmma-not-awaited";
    case FindingKind::InvalidTensorMap: return "invalid-tensor-map";
    case FindingKind::NeverEnds: return "never-ends";
    case FindingKind::Trap: return "trap";
    case FindingKind::Unsupported: return "unsupported";
    case FindingKind::BadImage: return "bad-image";
  }
  __builtin_unreachable();
}

std::string or_null(const std::optional<Dim3>& at) {
  return at ? text({"[", at->x, ",", at->y, ",", at->z, "]"}) : "null";
}

std::string or_null(const std::string& value) {
  return value.empty() ? "null" : json_string(value);
}

}  // namespace

std::string Finding::json() const {
  // clang-format off
  return text({"{\"kind\":", json_string(name_of(kind)),
               ",\"detail\":", json_string(detail),
               ",\"kernel\":", or_null(kernel),
               ",\"block\":", or_null(block),
               ",\"thread\":", or_null(thread),
               ",\"address\":", address ? text({*address}) : "null",
               ",\"instruction\":", or_null(instruction),
               ",\"source\":", or_null(source),
               ",\"caller\":", or_null(caller),
               ",\"count\":", count,
               ",\"launched_from\":", or_null(launched_from), "}"});
  // clang-format on
}

}  // namespace kernelproof::sim
