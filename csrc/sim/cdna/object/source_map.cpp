#include "sim/cdna/object/source_map.h"

#include <algorithm>

#include "sim/machine/inlined_calls.h"
#include "sim/machine/line_table.h"

namespace kernelproof::sim::cdna {
namespace {

SourceLine line_in(const std::vector<uint32_t>& files, uint64_t file, uint64_t line) {
  return file < files.size() ? SourceLine{files[file], uint32_t(line)} : SourceLine{};
}

}  // namespace

SourceMap::SourceMap(const Elf& elf) {
  try {
    std::map<uint64_t, std::vector<uint32_t>> files_by_table;
    for (const LineTable& table : read_line_tables(elf, ".debug_line")) {
      std::vector<uint32_t>& files = files_by_table[table.offset];
      for (const std::string& file : table.files)
        files.push_back(files_.size()), files_.push_back(file);
      for (const auto& [anchor, rows] : table.sequences) {
        for (size_t index = 0; index + 1 < rows.size(); ++index) {
          lines_.push_back({{rows[index].address, rows[index + 1].address},
                            line_in(files, rows[index].file, rows[index].line)});
        }
      }
    }
    for (const dwarf::InlinedCall& call : dwarf::read_inlined_calls(elf)) {
      calls_.push_back({call.code, line_in(files_by_table[call.line_table], call.file, call.line)});
    }
  } catch (const Error&) {
    lines_.clear();
    calls_.clear();
  }
}

void SourceMap::annotate(Listing& listing) const {
  listing.files = files_;
  std::vector<bool> vendors;
  for (const std::string& file : files_) vendors.push_back(is_vendor_file(file));

  // From the outside in, so the first line is the kernel's and the last is the innermost.
  for (const auto* spans : {&calls_, &lines_}) {
    for (const Span& span : *spans) {
      if (!span.source.line || vendors[span.source.file]) continue;
      auto site =
          std::partition_point(listing.sites.begin(), listing.sites.end(),
                               [&](const Site& at) { return at.position < span.code.begin; });
      for (; site != listing.sites.end() && site->position < span.code.end; ++site) {
        site->source = span.source;
        if (!site->caller.line) site->caller = span.source;
      }
    }
  }
}

}  // namespace kernelproof::sim::cdna
