#include "bindings/element_type.h"

#include <iterator>

namespace kp {
namespace {

// In the order of their DLPack codes.
constexpr const char* kKinds[] = {"int", "uint", "float", "opaque", "bfloat", "complex"};
constexpr const char* kFloat8Names[] = {"float8_e3m4",     "float8_e4m3",     "float8_e4m3b11fnuz",
                                        "float8_e4m3fn",   "float8_e4m3fnuz", "float8_e5m2",
                                        "float8_e5m2fnuz", "float8_e8m0fnu"};

}  // namespace

std::string ElementType::name() const {
  if (code < std::size(kKinds)) return kKinds[code] + std::to_string(bits);
  if (code == dlpack::kBool) return "bool";
  const size_t float8 = code - dlpack::kFirstFloat8;
  if (float8 < std::size(kFloat8Names)) return kFloat8Names[float8];
  return "DLPack type " + std::to_string(code);
}

ElementType ElementType::extension(std::string_view name, uint8_t bits) {
  if (name == "bfloat16") return kBfloat16;
  for (size_t i = 0; i < std::size(kFloat8Names); ++i) {
    if (name == kFloat8Names[i]) return {static_cast<uint8_t>(dlpack::kFirstFloat8 + i), 8};
  }
  return {dlpack::kOpaque, bits};
}

}  // namespace kp
