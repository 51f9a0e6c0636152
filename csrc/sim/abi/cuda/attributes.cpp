// Asking about a device.
#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"

namespace kernelproof::sim::abi {

int attribute_value(int device, int attribute) {
  const DeviceModel& model = nvidia_chip().model;
  switch (attribute) {
    case 1: return kMaxBlockThreads;
    case 2: return model.max_block.x;
    case 3: return model.max_block.y;
    case 4: return model.max_block.z;
    case 5: return model.max_grid.x;
    case 6: return model.max_grid.y;
    case 7: return model.max_grid.z;
    case 8: return kDefaultSharedBytes;
    case 9: return kConstantBytes;
    case 10: return model.warp_size;
    case 11: return INT32_MAX;  // the largest pitch
    case 12:
    case 82: return kRegistersPerMultiprocessor;
    case 16: return model.multiprocessors;
    case 33: return device;  // its PCI bus
    case 38: return nvidia_chip().l2_bytes;
    case 108:
      return nvidia_chip().generation < 80 ? 0 : nvidia_chip().l2_bytes / 4 * 3;  // persisting
    case 109: return nvidia_chip().generation < 80 ? 0 : (128 << 20) - 4096;      // its window
    case 14:
    case 30: return 512;  // alignments
    case 39: return model.threads_per_multiprocessor;
    case 75: return nvidia_chip().generation / 10;
    case 76: return nvidia_chip().generation % 10;
    case 81: return model.shared_bytes_per_multiprocessor;
    case 97: return nvidia_chip().max_shared_bytes();
    case 106: return model.blocks_per_multiprocessor;
    case 111: return model.reserved_shared_bytes_per_block;
    case 120:                                         // clusters
    case 127: return nvidia_chip().generation >= 90;  // tensor maps
    case 19:                                          // mapped host memory
    case 41:                                          // unified addressing
    case 78:                                          // stream priorities
    case 83:                                          // managed memory
    case 91:                                          // host pointers to registered memory
    case 95:                                          // cooperative launches
    case 99:                                          // cudaHostRegister
    case 115: return 1;                               // stream-ordered allocation
    default:
      // The rest are clocks and features that the simulated chip does not have.
      require(attribute > 0 && attribute < 256, Status::InvalidValue, "there is no such attribute");
      return 0;
  }
}

KP_EXPORT Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    out(value) = attribute_value(device, attribute);
  });
}

KP_DRIVER(cudaDeviceGetAttribute, cuDeviceGetAttribute);

}  // namespace kernelproof::sim::abi
