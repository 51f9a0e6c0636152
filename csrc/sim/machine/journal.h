// Findings and launch records, kept until someone takes them.
#pragma once

#include <deque>
#include <set>
#include <string>

#include "sim/machine/counters.h"
#include "sim/machine/finding.h"
#include "sim/machine/origin.h"

namespace kernelproof::sim {

// A record is one line of tab-separated fields: "finding" and its JSON; "launch", the JSON of its
// totals and the JSON of its sites; or "image", its number and its text as a JSON string. The log
// also has "refusal", "refused-launch", "note", "host-op" and "own-runtime" with a JSON string, and
// "start", "queued" and "ran" with a process's id and, as a JSON string, its name or a kernel's.
//
// The file that kWitnessVariable names at the time gets findings and the records of launches'
// fates.
class Journal {
 public:
  // With a path, records are also appended to that file at once, so they outlive a crash.
  explicit Journal(std::string log_path);

  void add(Finding finding);
  void add(LaunchRecord launch);
  // A call that failed as it would on hardware. The program may have expected that, or not looked.
  void add_refusal(const std::string& cause);
  void add_refused_launch(const std::string& cause);
  // A kernel that was queued and never ran has not been checked.
  void add_queued(const std::string& kernel) const;
  void add_ran(const std::string& kernel) const;
  // One of torch's own operators, which the host computed.
  void add_host_op(const std::string& name) const;
  // Something that the reader should know, and that is no fault. Each is logged once.
  void add_note(const std::string& note);
  // A file that holds a runtime of its own, whose calls cannot be simulated.
  void add_own_runtime(const std::string& path) const;
  // The code that launches refer to, for tools that have more to say about it.
  void add_image(uint64_t id, std::string_view code);
  std::string take_findings();
  std::string take_launches(bool with_sites);

  // The call that asked for what is going on, for the findings that name none.
  Origin origin;

 private:
  void log(const std::string& record) const;
  void log_and_witness(const std::string& record) const;

  std::string log_path_;
  std::string findings_, new_images_;
  std::set<uint64_t> images_;
  std::set<std::string> refusals_, notes_;
  std::deque<LaunchRecord> launches_;
};

}  // namespace kernelproof::sim
