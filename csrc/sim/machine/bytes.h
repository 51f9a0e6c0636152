// Reading a binary file that may be damaged anywhere.
#pragma once

#include <cstring>
#include <string_view>

#include "sim/machine/status.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {

struct Damage : Error {
  explicit Damage(std::string_view how)
      : Error(Status::InvalidKernelImage, text({"the code object is damaged: ", how})), how(how) {}
  std::string how;
};

[[noreturn]] inline void damaged(std::string_view how) { throw Damage(how); }

class Bytes {
 public:
  // `what` names them in errors.
  Bytes(std::string_view data, const char* what) : data_(data), what_(what) {}

  bool empty() const { return data_.empty(); }
  size_t size() const { return data_.size(); }

  std::string_view take(uint64_t count) {
    if (count > data_.size()) damaged(text({what_, " is cut short"}));
    const std::string_view taken = data_.substr(0, count);
    data_.remove_prefix(count);
    return taken;
  }

  Bytes from(uint64_t offset) const {
    Bytes rest = *this;
    rest.take(offset);
    return rest;
  }

  template <class T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  // Of up to eight bytes.
  uint64_t little_endian(uint32_t size) {
    uint64_t value = 0;
    if (size > sizeof value) damaged(text({what_, " holds a number that is too wide"}));
    std::memcpy(&value, take(size).data(), size);
    return value;
  }

  uint64_t leb128(bool is_signed = false) {
    uint64_t value = 0;
    for (uint32_t shift = 0; shift < 64;) {
      const uint8_t byte = read<uint8_t>();
      value |= uint64_t{byte & 0x7Fu} << shift;
      shift += 7;
      if (byte & 0x80) continue;
      return is_signed && (byte & 0x40) && shift < 64 ? value | ~0ull << shift : value;
    }
    damaged(text({what_, " holds a number that is too wide"}));
  }

  std::string_view string() {
    const std::string_view letters = take(data_.find('\0'));
    take(1);
    return letters;
  }

 private:
  std::string_view data_;
  const char* what_;
};

}  // namespace kernelproof::sim
