// The finding for two accesses of one launch that race.
#pragma once

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// Such as "thread (1, 0, 0)".
std::string thread_name(const Launch& launch, uint32_t thread);

struct Race {
  FindingKind kind;
  Touch earlier, later;
  uint32_t bytes, size;
  uint64_t address;
  const char* what_is_missing;
};

// `later` is one thread of the access.
Race describe_race(Ordering& ordering, FindingKind kind, const Access& access, Conflict conflict,
                   const Touch& later);
void report_race(const BlockContext& block, const Race& race);

}  // namespace kernelproof::sim
