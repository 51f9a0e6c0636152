#include "sim/machine/journal.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "sim/machine/log_file.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// A program that never asks for its launches must not grow without bound.
constexpr size_t kLaunchesKept = 4096;
constexpr size_t kRefusalsKept = 20;

std::string of_process(const char* kind, const std::string& name) {
  return text({kind, "\t", getpid(), "\t", json_string(name), "\n"});
}

// Going on would turn a lost finding into a pass.
[[noreturn]] void give_up(const char* path, int error) {
  mark_incomplete(path);
  std::fprintf(stderr, "kernelproof simulator: cannot write to %s: %s\n", path,
               std::strerror(error));
  std::_Exit(2);
}

}  // namespace

Journal::Journal(std::string log_path) : log_path_(std::move(log_path)) {
  if (!log_path_.empty()) log(of_process("start", program_invocation_short_name));
}

void Journal::add_refusal(const std::string& cause) {
  if (log_path_.empty() || refusals_.size() == kRefusalsKept) return;
  if (refusals_.insert(cause).second) log("refusal\t" + json_string(cause) + "\n");
}

void Journal::add_refused_launch(const std::string& cause) {
  log_and_witness("refused-launch\t" + json_string(cause) + "\n");
}

void Journal::add_queued(const std::string& kernel) const {
  log_and_witness(of_process("queued", kernel));
}

void Journal::add_ran(const std::string& kernel) const {
  log_and_witness(of_process("ran", kernel));
}

void Journal::add_host_op(const std::string& name) const {
  if (!log_path_.empty()) log("host-op\t" + json_string(name) + "\n");
}

void Journal::add_note(const std::string& note) {
  if (!log_path_.empty() && notes_.insert(note).second) log("note\t" + json_string(note) + "\n");
}

void Journal::add_own_runtime(const std::string& path) const {
  if (!log_path_.empty()) log("own-runtime\t" + json_string(path) + "\n");
}

void Journal::add(Finding finding) {
  if (finding.launched_from.empty()) finding.launched_from = origin.lines();
  const std::string record = "finding\t" + finding.json() + "\n";
  findings_ += record;
  log_and_witness(record);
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

std::string Journal::take_launches(bool with_sites) {
  std::string records = std::exchange(new_images_, {});
  for (const LaunchRecord& launch : launches_) {
    const std::string sites = with_sites ? launch.sites_json() : "[]";
    records += "launch\t" + launch.totals_json() + "\t" + sites + "\n";
  }
  launches_.clear();
  return records;
}

void Journal::log(const std::string& record) const {
  if (const int error = append_record(log_path_.c_str(), record.data(), record.size())) {
    give_up(log_path_.c_str(), error);
  }
}

void Journal::log_and_witness(const std::string& record) const {
  if (!log_path_.empty()) log(record);
  const char* witness = std::getenv(kWitnessVariable);
  if (!witness) return;
  const int error = append_record(witness, record.data(), record.size());
  if (error && error != ENOENT) give_up(witness, error);  // a process may outlive its witness
}

}  // namespace kernelproof::sim
