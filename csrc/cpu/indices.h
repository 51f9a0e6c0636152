// The CPU checks index values before it writes. Python sees these errors as IndexError.
#pragma once

#include "core/rows.h"

namespace kp::cpu {

enum class Negatives { refused, padding };

// Throws std::out_of_range unless the first `count` indices are all below `limit`.
void check_indices(const char* op, const char* name, const Indices& indices, int64_t count,
                   int64_t limit, Negatives negatives);

[[noreturn]] void index_error(const char* op, const char* name, int64_t position, int64_t value,
                              int64_t least, int64_t most);

}  // namespace kp::cpu
