#include "sim/machine/handles.h"

namespace kernelproof::sim {

void* fresh_handle() {
  // Above every host address, so no pointer of the program's is taken for a handle.
  static std::atomic<uintptr_t> last{uintptr_t{1} << 50};
  return reinterpret_cast<void*>(last += 16);
}

}  // namespace kernelproof::sim
