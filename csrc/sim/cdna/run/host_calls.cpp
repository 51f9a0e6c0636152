// The host's side of the device library's calls, by which printf and assert write their text.
#include <cstdio>
#include <utility>

#include "sim/cdna/run/dispatch.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint32_t kPrintService = 2;
constexpr uint64_t kHostPackets = 2 * kMaxBlockThreads / kLanes;  // a power of two

struct PacketHeader {
  uint64_t next;
  LaneMask lanes;
  uint32_t service, unanswered;
};

// A link to a packet is its index, with a count in the higher bits; 0 ends a stack.
struct HostCallBuffer {
  uint64_t headers_address, payloads_address, doorbell_address, free_stack, ready_stack, index_mask;
  uint64_t doorbell_kind, doorbell_value, mailbox_address, event, mailbox;
  PacketHeader headers[kHostPackets];
  uint64_t payloads[kHostPackets][kLanes][8];
};

template <class T>
std::string printed(const std::string& specification, T value) {
  std::string result(std::max(std::snprintf(nullptr, 0, specification.c_str(), value), 0), '\0');
  std::snprintf(result.data(), result.size() + 1, specification.c_str(), value);
  return result;
}

// A message is made of eight-byte words: a stream, a format and its arguments, strings in place.
void print_message(Bytes message) {
  const auto next_string = [&] {
    const std::string letters(message.string());
    message.take(message.size() % 8);
    return letters;
  };
  FILE* const stream = message.read<uint64_t>() & 1 ? stderr : stdout;
  const std::string format = next_string();
  std::string output;
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end = format.find_first_not_of("#0- +123456789.*hljzt", at + 1);
    if (format[at] != '%' || end == format.npos || (message.empty() && format[end] != '%')) {
      output += format[at];
      continue;
    }
    std::string specification;
    bool is_long = false;
    for (; at < end; ++at) {
      if (format[at] == '*') {
        specification += std::to_string(int32_t(message.read<int64_t>()));
      } else if (std::strchr("ljzt", format[at])) {
        is_long = true;
      } else {
        specification += format[at];
      }
    }
    const char conversion = format[end];
    if (std::strchr("diouxX", conversion) && is_long) {
      output += printed(specification + "ll" + conversion, message.read<long long>());
    } else if (std::strchr("diouxXc", conversion)) {
      output += printed(specification + conversion, int32_t(message.read<int64_t>()));
    } else if (std::strchr("eEfFgGaA", conversion)) {
      output += printed(specification + conversion, message.read<double>());
    } else if (conversion == 's') {
      output += printed(specification + conversion, next_string().c_str());
    } else {
      output += conversion == 'p'   ? hex(message.read<uint64_t>())
                : conversion == '%' ? "%"
                                    : specification + conversion;
    }
  }
  std::fwrite(output.data(), 1, output.size(), stream);
  std::fflush(stream);
}

}  // namespace

void DispatchMemory::set_up_host_calls() {
  host_calls_ = kPacket + bytes_.size();
  bytes_.resize(bytes_.size() + sizeof(HostCallBuffer));
  auto& buffer = cell<HostCallBuffer>(host_calls_);
  buffer.headers_address = host_calls_ + offsetof(HostCallBuffer, headers);
  buffer.payloads_address = host_calls_ + offsetof(HostCallBuffer, payloads);
  buffer.doorbell_address = host_calls_ + offsetof(HostCallBuffer, doorbell_kind);
  buffer.mailbox_address = host_calls_ + offsetof(HostCallBuffer, mailbox);
  buffer.doorbell_kind = 1;
  buffer.index_mask = kHostPackets - 1;
  for (uint64_t index = 1; index < kHostPackets; ++index) {
    buffer.headers[index].next = std::exchange(buffer.free_stack, index);
  }
}

void DispatchMemory::serve_host_calls(bool prints) {
  require(host_calls_, Status::NotSupported, "messages to the host from this kernel");
  auto& buffer = cell<HostCallBuffer>(host_calls_);
  for (uint64_t link = std::exchange(buffer.ready_stack, 0); link;) {
    PacketHeader& header = buffer.headers[link % kHostPackets];
    if (!std::exchange(header.unanswered, 0)) break;
    require(header.service == kPrintService, Status::NotSupported,
            "calls to the host other than printf, such as malloc in a kernel");
    for (int lane : EachLane(header.lanes)) {
      // The first word has flags for the first and last part, this part's length, and an id.
      uint64_t* const words = buffer.payloads[link % kHostPackets][lane];
      if (words[0] & 1) words[0] = (words[0] & 0xFE) | ++message_count_ << 8;
      std::string& message = messages_[words[0] >> 8];
      message.append(reinterpret_cast<const char*>(words + 1), 8 * field(words[0], 5, 3));
      if (words[0] & 2) {
        if (prints) print_message(Bytes(message, "a message of printf"));
        messages_.erase(words[0] >> 8);
      }
    }
    link = header.next;
  }
}

}  // namespace kernelproof::sim::cdna
