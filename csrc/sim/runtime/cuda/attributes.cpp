// Asking about a device.
#include "sim/runtime/api/runtime.h"
#include "sim/runtime/cuda/chip.h"

namespace kernelproof::sim::api {
namespace {

// By the numbers of cudaDeviceAttr.
int attribute_value(int device, int attribute) {
  switch (attribute) {
    case 1: return kMaxBlockThreads;
    case 2: return kChip.max_block.x;
    case 3: return kChip.max_block.y;
    case 4: return kChip.max_block.z;
    case 5: return kChip.max_grid.x;
    case 6: return kChip.max_grid.y;
    case 7: return kChip.max_grid.z;
    case 8: return kDefaultSharedBytes;
    case 9: return kConstantBytes;
    case 10: return kChip.warp_size;
    case 11: return INT32_MAX;  // the largest pitch
    case 12:
    case 82: return kRegistersPerMultiprocessor;
    case 16: return kChip.multiprocessors;
    case 33: return device;  // its PCI bus
    case 39: return kChip.threads_per_multiprocessor;
    case 75: return kArchitecture / 10;
    case 76: return kArchitecture % 10;
    case 81: return kChip.shared_bytes_per_multiprocessor;
    case 97: return kMaxSharedBytes;
    case 106: return kChip.blocks_per_multiprocessor;
    case 111: return kChip.reserved_shared_bytes_per_block;
    case 19:             // mapped host memory
    case 41:             // unified addressing
    case 78:             // stream priorities
    case 83:             // managed memory
    case 91:             // host pointers to registered memory
    case 95:             // cooperative launches
    case 99:             // cudaHostRegister
    case 115: return 1;  // stream-ordered allocation
    default:
      // The rest are clocks, caches and features that the simulated chip does not have.
      require(attribute > 0 && attribute < 148, Status::InvalidValue, "there is no such attribute");
      return 0;
  }
}

}  // namespace

const DeviceModel& device_model() { return kChip; }

KP_EXPORT Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    out(value) = attribute_value(device, attribute);
  });
}

}  // namespace kernelproof::sim::api
