#include "sim/machine/counters.h"

#include <algorithm>
#include <map>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

using Histogram = std::map<uint32_t, uint64_t>;

void accumulate(SiteCounters& sum, const SiteCounters& part) {
  sum.executed += part.executed;
  sum.sectors_read += part.sectors_read;
  sum.sectors_written += part.sectors_written;
  sum.global_loads += part.global_loads;
  sum.global_stores += part.global_stores;
  sum.bank_conflicts += part.bank_conflicts;
  sum.width = std::max(sum.width, part.width);
}

std::string json_of(Dim3 size) { return text({"[", size.x, ",", size.y, ",", size.z, "]"}); }

std::string json_of(const Histogram& histogram) {
  std::string pairs;
  for (const auto& [width, count] : histogram) {
    pairs += text({pairs.empty() ? "[" : ",[", width, ",", count, "]"});
  }
  return "[" + pairs + "]";
}

}  // namespace

void Counters::add(const Counters& other) {
  for (size_t site = 0; site < sites.size(); ++site) accumulate(sites[site], other.sites[site]);
  distinct_sectors_read += other.distinct_sectors_read;
  distinct_sectors_written += other.distinct_sectors_written;
  stages_in_flight = std::max(stages_in_flight, other.stages_in_flight);
}

std::string LaunchRecord::totals_json() const {
  SiteCounters total;
  Histogram loads, stores;
  for (const SiteCounters& site : counters.sites) {
    accumulate(total, site);
    if (site.global_loads) loads[site.width] += site.global_loads;
    if (site.global_stores) stores[site.width] += site.global_stores;
  }
  // clang-format off
  return text({"{\"kernel\":", json_string(listing->name),
               ",\"symbol\":", json_string(listing->symbol),
               ",\"image\":", listing->image,
               ",\"device\":", device,
               ",\"grid\":", json_of(shape.grid),
               ",\"block\":", json_of(shape.block),
               ",\"shared_bytes\":", shape.shared_bytes,
               ",\"instructions\":", total.executed,
               ",\"sectors_read\":", total.sectors_read,
               ",\"sectors_written\":", total.sectors_written,
               ",\"distinct_sectors_read\":", counters.distinct_sectors_read,
               ",\"distinct_sectors_written\":", counters.distinct_sectors_written,
               ",\"load_widths\":", json_of(loads),
               ",\"store_widths\":", json_of(stores),
               ",\"stages_in_flight\":", counters.stages_in_flight,
               ",\"bank_conflicts\":", total.bank_conflicts, "}"});
  // clang-format on
}

// One array per executed instruction, in the order of the fields of Python's `Site`.
std::string LaunchRecord::sites_json() const {
  std::string rows;
  for (size_t index = 0; index < counters.sites.size(); ++index) {
    const SiteCounters& count = counters.sites[index];
    const Site& site = listing->sites[index];
    if (!count.executed) continue;
    rows += text({rows.empty() ? "[" : ",[",
                  json_string(site.instruction),
                  ",",
                  site.position,
                  ",",
                  json_string(listing->describe(site.source)),
                  ",",
                  json_string(listing->describe(site.caller)),
                  ",",
                  count.executed,
                  ",",
                  count.sectors_read,
                  ",",
                  count.sectors_written,
                  ",",
                  count.width,
                  ",",
                  count.global_loads,
                  ",",
                  count.global_stores,
                  ",",
                  count.bank_conflicts,
                  "]"});
  }
  return "[" + rows + "]";
}

}  // namespace kernelproof::sim
