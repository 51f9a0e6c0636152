// Building messages.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace kernelproof::sim {

// One word of a message. Converting here keeps the formatting code out of the callers' loops.
struct Piece {
  Piece(const char* words) : words(words) {}
  Piece(std::string_view words) : words(words) {}
  Piece(const std::string& words) : words(words) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Piece(T number) : number(number), is_number(true) {}

  std::string_view words;
  uint64_t number = 0;
  bool is_number = false;
};

std::string text(std::initializer_list<Piece> pieces);
std::string hex(uint64_t value);
std::string json_string(std::string_view value);
std::string demangled(const std::string& symbol);

}  // namespace kernelproof::sim
