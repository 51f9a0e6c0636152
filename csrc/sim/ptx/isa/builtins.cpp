// The two functions that the driver provides to kernels: printf and assert.
#include <cstdio>

#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

// One thread's reads through generic addresses, checked like any other.
struct Reader {
  Warp& warp;
  const Instruction& in;
  int lane;

  uint64_t read(uint64_t address, uint32_t size) const {
    uint64_t addresses[kWarpSize], value = 0;
    addresses[lane] = address;
    Payload payload;
    load_from(warp, Space::Generic, warp.access(in, 1u << lane, addresses, size), payload);
    std::memcpy(&value, payload.bytes + lane * size, size);
    return value;
  }

  std::string string(uint64_t address) const {
    if (!address) return "(null)";
    std::string letters;
    while (const char letter = read(address++, 1)) letters += letter;
    return letters;
  }
};

template <class T>
std::string formatted(const std::string& specification, T value) {
  std::string result(std::max(std::snprintf(nullptr, 0, specification.c_str(), value), 0), '\0');
  std::snprintf(result.data(), result.size() + 1, specification.c_str(), value);
  return result;
}

// Returns how many arguments were used.
int print(const Reader& reader, const std::string& format, uint64_t arguments) {
  int count = 0;
  const auto next = [&](uint32_t size) {
    arguments = ((arguments + size - 1) & -uint64_t{size}) + size;
    return ++count, reader.read(arguments - size, size);
  };
  std::string output;
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end =
        format[at] == '%' ? format.find_first_not_of("#0- +123456789.*hlz", at + 1) : format.npos;
    if (end == format.npos) {
      output += format[at];
      continue;
    }
    std::string specification;
    bool is_long = false;
    for (; at < end; ++at) {
      is_long |= format[at] == 'l' || format[at] == 'z';
      if (format[at] == '*') {
        specification += std::to_string(int32_t(next(4)));
      } else if (format[at] != 'l' && format[at] != 'z') {
        specification += format[at];
      }
    }
    const char conversion = format[end];
    if (std::strchr("diouxX", conversion) && is_long) {
      output += formatted(specification + "ll" + conversion, static_cast<long long>(next(8)));
    } else if (std::strchr("diouxXc", conversion)) {
      output += formatted(specification + conversion, int32_t(next(4)));
    } else if (std::strchr("eEfFgGaA", conversion)) {
      output += formatted(specification + conversion, bit_cast<double>(next(8)));
    } else if (conversion == 's') {
      output += formatted(specification + conversion, reader.string(next(8)).c_str());
    } else if (conversion == 'p') {
      output += hex(next(8));
    } else {
      output += conversion == '%' ? "%" : specification + conversion;
    }
  }
  if (reader.warp.block.context.launch.rehearsal) return count;
  std::fwrite(output.data(), 1, output.size(), stdout);
  std::fflush(stdout);
  return count;
}

void run_printf(Warp& warp, const Instruction& in, Mask lanes) {
  for (int lane : EachLane(lanes)) {
    const Reader reader{warp, in, lane};
    warp.values<uint32_t>(in.dst[0])[lane] =
        print(reader, reader.string(warp.value(in.src[0], lane)), warp.value(in.src[1], lane));
  }
  warp.undefined[in.dst[0]] &= ~lanes;
}

void run_assert(Warp& warp, const Instruction& in, Mask lanes) {
  const int lane = first_lane(lanes);
  const Reader reader{warp, in, lane};
  warp.fail(FindingKind::Trap, in.site, lane,
            text({"the assertion `", reader.string(warp.value(in.src[0], lane)), "` failed at ",
                  reader.string(warp.value(in.src[1], lane)), ":", warp.value(in.src[2], lane)}),
            Status::Assert);
}

}  // namespace

bool lower_builtin_call(Lowering& to, std::string_view name, const std::vector<Operand>& arguments,
                        const std::vector<Operand>& results) {
  const bool prints = name == "vprintf";
  if (!prints && name != "__assertfail") return false;
  if (arguments.size() != (prints ? 2 : 5)) to.malformed("the number of arguments is wrong");
  Instruction call = to.step(prints ? run_printf : run_assert);
  call.access = kConstant;
  call.src[0] = load_parameter(to, arguments[0], Type::B64);
  call.src[1] = load_parameter(to, arguments[1], Type::B64);
  if (prints) {
    call.dst[0] = to.temporary(RegKind::Narrow);
    to.emit(call);
    if (!results.empty()) store_parameter(to, results[0], Type::B32, call.dst[0]);
  } else {
    call.src[2] = load_parameter(to, arguments[2], Type::B32);
    to.emit(call);
    to.builder.end_block(Ending::Exit, to.step(nullptr));
  }
  return true;
}

}  // namespace kernelproof::sim::ptx
