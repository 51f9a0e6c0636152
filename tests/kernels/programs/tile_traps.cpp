// Preloaded, this makes a host with AVX-512 pass for one with AMX, so that the machine code that
// ships can run. CPUID and each tile instruction trap, and the twin does what their bytes say.
#include <asm/prctl.h>
#include <dlfcn.h>
#include <signal.h>
#include <ucontext.h>

#include <atomic>
#include <cstdarg>
#include <cstdlib>

#include "cpu/features.h"
#include "cpu/matrix/tiles.h"

using namespace kp::cpu::KP_ISA;

namespace {

std::atomic<bool> is_permitted;
std::atomic<int> products;

long trap_cpuid(bool traps) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, long{!traps}); }

void handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_sigaction = handler, action.sa_flags = SA_SIGINFO;
  sigaction(signal, &action, nullptr);
}

void on_cpuid(int, siginfo_t*, void* context) {
  greg_t* const now = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (std::memcmp(reinterpret_cast<void*>(now[REG_RIP]), "\x0f\xa2", 2)) std::abort();
  const unsigned leaf = now[REG_RAX], part = now[REG_RCX];
  trap_cpuid(false);
  const kp::cpu::Cpuid real(leaf, part);
  trap_cpuid(true);
  now[REG_RAX] = real.eax, now[REG_RBX] = real.ebx, now[REG_RCX] = real.ecx;
  now[REG_RDX] = real.edx | (leaf == 7 && part == 0 ? 1 << 22 | 1 << 24 : 0);
  now[REG_RIP] += 2;
}

// A VEX instruction of map 0F38, whose memory operand has a base register.
struct Instruction {
  explicit Instruction(const greg_t* now) {
    static constexpr int kPlaces[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                      REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                      REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* bytes = reinterpret_cast<const uint8_t*>(now[REG_RIP]);
    if (bytes[0] != 0xc4 || (bytes[1] & 0x9f) != 0x82 || bytes[2] & 0x84) std::abort();
    code = bytes[3] << 4 | (bytes[2] & 3);
    reg = bytes[4] >> 3 & 7, rm = bytes[4] & 7, vvvv = ~bytes[2] >> 3 & 15;
    const int mod = bytes[4] >> 6;
    if (mod == 3) return;
    const int sib = rm == 4 ? bytes[length++] : 4 << 3 | rm;
    const int index = (sib >> 3 & 7) | (~bytes[1] >> 3 & 8);
    if (mod == 0 && (sib & 7) == 5) std::abort();
    if (index != 4) step = now[kPlaces[index]] << (sib >> 6);
    base = reinterpret_cast<char*>(now[kPlaces[(sib & 7) | (~bytes[1] >> 2 & 8)]]);
    if (mod == 1) base += static_cast<int8_t>(bytes[length++]);
    if (mod == 2) base += load_vector<int32_t>(bytes + length), length += 4;
  }

  int code, reg, rm, vvvv, length = 5;  // the code is the opcode, then its prefix
  char* base = nullptr;
  int64_t step = 0;
};

void on_tile_instruction(int, siginfo_t*, void* context) {
  enum { kConfigure = 0x490, kSave, kClear = 0x493, kStore = 0x4b2, kLoad, kMultiply = 0x5c2 };
  greg_t* const now = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction it(now);
  auto* const configuration = reinterpret_cast<tiles::Configuration*>(it.base + it.step);
  if (!is_permitted) std::abort();
  if (it.code == kConfigure) {
    tiles::configure(*configuration);
  } else if (it.code == kSave) {
    tiles::save(*configuration);
  } else if (it.code == kMultiply) {
    tiles::multiply_add(it.reg, it.rm, it.vvvv), ++products;
  } else {
    if (it.code != kClear && it.code != kStore && it.code != kLoad) std::abort();
    for (int row = 0; row < tiles::kRows; ++row) {
      uint32_t* const own = tiles::data_of(it.reg)[row];
      if (it.code == kClear) std::memset(own, 0, tiles::kRowBytes);
      if (it.code == kStore) std::memcpy(it.base + row * it.step, own, tiles::kRowBytes);
      if (it.code == kLoad) std::memcpy(own, it.base + row * it.step, tiles::kRowBytes);
    }
  }
  now[REG_RIP] += it.length;
}

}  // namespace

// Grants the tiles, unless REFUSE_TILES is set.
extern "C" long syscall(long number, ...) {
  va_list list;
  va_start(list, number);
  long given[6];
  for (long& each : given) each = va_arg(list, long);
  va_end(list);
  if (number == SYS_arch_prctl && given[0] == 0x1023 && given[1] == 18) {
    return (is_permitted = !std::getenv("REFUSE_TILES")) ? 0 : -1;
  }
  static const auto next = reinterpret_cast<decltype(&syscall)>(dlsym(RTLD_NEXT, "syscall"));
  return next(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

// False if this host cannot trap CPUID.
extern "C" int claim_amx() {
  handle(SIGSEGV, on_cpuid), handle(SIGILL, on_tile_instruction);
  return trap_cpuid(true) == 0;
}
extern "C" int has_permission() { return is_permitted; }
extern "C" int tile_products() { return products; }
extern "C" int palette() { return tiles::state().configuration.palette; }
