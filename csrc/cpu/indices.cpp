#include "cpu/indices.h"

#include <stdexcept>
#include <string>

namespace kp::cpu {

void check_indices(const char* op, const char* name, const Indices& indices, int64_t count,
                   int64_t limit, Negatives negatives) {
  const int64_t least = negatives == Negatives::padding ? INT64_MIN : 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = indices[i];
    if (index < least || index >= limit) index_error(op, name, i, index, 0, limit - 1);
  }
}

void index_error(const char* op, const char* name, int64_t position, int64_t value, int64_t least,
                 int64_t most) {
  using std::to_string;
  const std::string range = most < least ? "no valid index, as there is nothing to index"
                                         : to_string(least) + " to " + to_string(most);
  throw std::out_of_range(std::string(op) + ": " + name + "[" + to_string(position) + "] is " +
                          to_string(value) + ", expected " + range);
}

}  // namespace kp::cpu
