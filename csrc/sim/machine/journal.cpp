#include "sim/machine/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// A program that never asks for its launches must not grow without bound.
constexpr size_t kLaunchesKept = 4096;
constexpr size_t kRefusalsKept = 20;

}  // namespace

Journal::Journal(std::string log_path) : log_path_(std::move(log_path)) {
  if (!log_path_.empty()) log("start\n");
}

void Journal::add_refusal(const std::string& cause) {
  if (log_path_.empty() || refusals_.size() == kRefusalsKept) return;
  if (refusals_.insert(cause).second) log("refusal\t" + json_string(cause) + "\n");
}

void Journal::add(const Finding& finding) {
  const std::string record = "finding\t" + finding.json() + "\n";
  findings_ += record;
  if (!log_path_.empty()) log(record);
}

void Journal::add(LaunchRecord launch) {
  if (!log_path_.empty()) log("launch\t" + launch.totals_json() + "\t[]\n");
  if (launches_.size() == kLaunchesKept) launches_.pop_front();
  launches_.push_back(std::move(launch));
}

void Journal::add_image(uint64_t id, std::string_view code) {
  if (!images_.insert(id).second) return;
  const std::string record = text({"image\t", id, "\t", json_string(code), "\n"});
  new_images_ += record;
  if (!log_path_.empty()) log(record);
}

std::string Journal::take_findings() { return std::exchange(findings_, {}); }

std::string Journal::take_launches() {
  std::string records = std::exchange(new_images_, {});
  for (const LaunchRecord& launch : launches_) {
    records += "launch\t" + launch.totals_json() + "\t" + launch.sites_json() + "\n";
  }
  launches_.clear();
  return records;
}

// One write per record, so that several processes can share the file.
void Journal::log(const std::string& record) const {
  const int file = open(log_path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || write(file, record.data(), record.size()) != ssize_t(record.size())) {
    // Going on would turn a lost finding into a pass.
    std::perror(("kernelproof simulator: cannot write to " + log_path_).c_str());
    std::_Exit(2);
  }
  close(file);
}

}  // namespace kernelproof::sim
