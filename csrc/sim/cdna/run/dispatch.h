// The memory that the runtime sets up for a launch: its packet, its arguments, and the buffer
// through which it calls the host. Each running block has a copy.
#pragma once

#include "sim/cdna/program.h"
#include "sim/machine/launch.h"

namespace kernelproof::sim::cdna {

// What a launch is given.
struct Dispatch {
  const Program& program;
  uint64_t code_base;
  std::vector<uint8_t> arguments;  // the caller's; hidden ones are still 0
};

class DispatchMemory {
 public:
  static constexpr uint64_t kPacket = kDispatchAperture, kQueue = kPacket + 64;
  static constexpr uint64_t kArguments = kPacket + 512;

  DispatchMemory(const Dispatch& dispatch, const LaunchShape& shape);

  // Null if the range is outside.
  uint8_t* at(uint64_t address, uint64_t bytes);
  // Answers the calls that waves have posted. Throws for a service that it lacks.
  void serve_host_calls(bool prints);

 private:
  template <class T>
  T& cell(uint64_t address) {
    uint8_t* found = at(address, sizeof(T));
    require(found, Status::IllegalAddress, "the buffer for calls to the host is damaged");
    return *reinterpret_cast<T*>(found);
  }
  void set_up_host_calls();

  std::vector<uint8_t> bytes_;
  uint64_t host_calls_ = 0;                   // the buffer's address, if the kernel has one
  std::map<uint64_t, std::string> messages_;  // those of printf that are not yet whole
  uint64_t message_count_ = 0;
};

}  // namespace kernelproof::sim::cdna
