// C++20's std::bit_cast.
#pragma once

#include <cstring>

namespace kernelproof::sim {

template <class To, class From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace kernelproof::sim
