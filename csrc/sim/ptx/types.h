// PTX's types and state spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kernelproof::sim::ptx {

// clang-format off
enum class Type : uint8_t {
  B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64,
  F16, F16x2, BF16, BF16x2, TF32, F32, F64, Pred,
};

constexpr std::string_view kTypeNames[] = {
  "b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64",
  "f16", "f16x2", "bf16", "bf16x2", "tf32", "f32", "f64", "pred",
};

constexpr uint8_t kTypeBytes[] = {
  1, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8,
  2, 4, 2, 4, 4, 4, 8, 1,
};
// clang-format on

inline std::optional<Type> type_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kTypeNames); ++index) {
    if (kTypeNames[index] == name) return Type(index);
  }
  return {};
}

constexpr uint32_t bytes_of(Type type) { return kTypeBytes[size_t(type)]; }
constexpr bool is_integer(Type type) { return type <= Type::S64; }
constexpr bool is_signed(Type type) { return type >= Type::S8 && type <= Type::S64; }
constexpr bool is_half(Type type) { return type >= Type::F16 && type <= Type::BF16x2; }
constexpr bool is_bfloat(Type type) { return type == Type::BF16 || type == Type::BF16x2; }

enum class Space : uint8_t { Generic, Global, Const, Shared, Local, Param, Reg };

inline std::optional<Space> space_named(std::string_view name) {
  if (name == "global") return Space::Global;
  if (name == "const") return Space::Const;
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::Shared;
  if (name == "local") return Space::Local;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::Param;
  if (name == "reg") return Space::Reg;
  return {};
}

// Where the small spaces, and code, appear among generic addresses: above the host's memory and
// below the device's. Constant memory is ordinary device memory.
constexpr int kWindowShift = 48;
constexpr uint64_t window_of(Space space) {
  return space >= Space::Shared ? uint64_t(space) << kWindowShift : 0;
}
constexpr uint64_t kFunctionWindow = uint64_t{8} << kWindowShift;

// Above an address in shared memory stands 1 more than the rank of its block, or 0 for one's own.
constexpr int kRankShift = 24;
constexpr uint32_t kWithinBlock = (1 << kRankShift) - 1;

constexpr Space space_at(uint64_t generic) {
  const uint64_t window = generic >> kWindowShift;
  return window >= uint64_t(Space::Shared) && window <= uint64_t(Space::Param) ? Space(window)
                                                                               : Space::Global;
}

}  // namespace kernelproof::sim::ptx
