// Asking about a device.
#include <cstdio>

#include "sim/abi/hip/kernel.h"

namespace kernelproof::sim::abi {
namespace {

constexpr int kVersion = 60342134;
constexpr int kRegistersPerUnit = 128 << 10;

// By the numbers of hipDeviceAttribute_t.
int attribute_value(int device, int attribute) {
  const DeviceModel& model = amd_chip().model;
  switch (attribute) {
    case 23: return 9;
    case 25: return model.blocks_per_multiprocessor;
    case 26:
    case 27:
    case 28:
    case 56: return kMaxBlockThreads;
    case 29: return model.max_grid.x;
    case 30: return model.max_grid.y;
    case 31: return model.max_grid.z;
    case 57: return model.threads_per_multiprocessor;
    case 58:                    // the largest pitch
    case 83: return INT32_MAX;  // constant memory
    case 61: return amd_chip().generation + 1;
    case 63: return model.multiprocessors;
    case 67: return device;  // its PCI bus
    case 71:
    case 72: return kRegistersPerUnit;
    case 74:
    case 75:
    case 76:
    case 10002: return model.shared_bytes_per_multiprocessor;
    case 87: return model.warp_size;
    case 10018: return 8;  // chiplets
    case 3:                // mapped host memory
    case 4:                // host pointers to registered memory
    case 24:               // managed memory
    case 78:               // stream priorities
    case 85:               // unified addressing
    case 88:               // stream-ordered allocation
    case 90: return 1;     // hipHostRegister
    default:
      // The rest are clocks, caches and features that the simulated chip does not have.
      require(attribute >= 0 && attribute < 20000, Status::InvalidValue,
              "there is no such attribute");
      return 0;
  }
}

// Where one version of hipDeviceProp_t has the fields that are not 0.
struct PropertiesLayout {
  struct Field {
    size_t offset;
    int attribute;
  };

  size_t bytes, memory_bytes, arch_name;
  std::vector<Field> fields;  // a size_t among them has only its low half set
};

Status describe_device(void* properties, int device, const PropertiesLayout& layout) {
  return call([&](Runtime& hip) {
    hip.machine.check_device(device);
    char* const bytes = &out(static_cast<char*>(properties));
    std::memset(bytes, 0, layout.bytes);
    const std::string arch(amd_chip().arch);
    std::sprintf(bytes, "kernelproof simulator (%s)", arch.c_str());
    std::sprintf(bytes + layout.arch_name, "%s:sramecc+:xnack-", arch.c_str());
    std::memcpy(bytes + layout.memory_bytes, &amd_chip().model.memory_bytes, sizeof(size_t));
    for (const PropertiesLayout::Field& field : layout.fields) {
      const int value = attribute_value(device, field.attribute);
      std::memcpy(bytes + field.offset, &value, sizeof value);
    }
  });
}

}  // namespace

KP_EXPORT Status hipDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Runtime& hip) {
    hip.machine.check_device(device);
    out(value) = attribute_value(device, attribute);
  });
}

// For programs built with the headers of HIP 5.
KP_EXPORT Status hipGetDeviceProperties(void* properties, int device) {
  return describe_device(
      properties, device,
      {792, 256, 396, {{264, 74}, {272, 71},    {276, 87}, {280, 56}, {284, 26},
                       {288, 27}, {292, 28},    {296, 29}, {300, 30}, {304, 31},
                       {320, 83}, {328, 23},    {332, 61}, {336, 63}, {344, 57},
                       {368, 67}, {376, 10002}, {388, 3},  {712, 58}, {772, 24}}});
}

KP_EXPORT Status hipGetDevicePropertiesR0600(void* properties, int device) {
  return describe_device(
      properties, device,
      {1472, 288, 1160, {{296, 74}, {304, 71}, {308, 87}, {312, 58}, {320, 56},
                         {324, 26}, {328, 27}, {332, 28}, {336, 29}, {340, 30},
                         {344, 31}, {352, 83}, {360, 23}, {364, 61}, {388, 63},
                         {400, 3},  {584, 67}, {604, 85}, {624, 57}, {640, 76},
                         {648, 72}, {652, 24}, {696, 75}, {712, 25}, {1416, 10002}}});
}

KP_EXPORT Status hipDeviceGetName(char* name, int bytes, int device) {
  return call([&](Runtime& hip) {
    hip.machine.check_device(device);
    require(bytes > 0, Status::InvalidValue, "there is no room for the name");
    std::snprintf(&out(name), bytes, "kernelproof simulator (%s)",
                  std::string(amd_chip().arch).c_str());
  });
}

KP_EXPORT Status hipDeviceTotalMem(size_t* bytes, int device) {
  return call([&](Runtime& hip) {
    hip.machine.check_device(device);
    out(bytes) = amd_chip().model.memory_bytes;
  });
}

KP_EXPORT Status hipDeviceGet(int* handle, int device) {
  return call([&](Runtime& hip) { hip.machine.check_device(out(handle) = device); });
}

KP_EXPORT Status hipInit(unsigned) {
  return call([](Runtime& hip) { hip.machine.check_device(0); });
}

KP_EXPORT Status hipRuntimeGetVersion(int* version) {
  return call([&](Runtime&) { out(version) = kVersion; });
}

}  // namespace kernelproof::sim::abi
