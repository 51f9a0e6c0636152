// The finding for two accesses of one launch that race.
#pragma once

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// Such as "thread (1, 0, 0)".
std::string thread_name(const Launch& launch, uint32_t thread);

// `later` is one thread of the access.
void report_race(const BlockContext& block, Ordering& ordering, FindingKind kind,
                 const Access& access, Conflict conflict, const Touch& later);

}  // namespace kernelproof::sim
