// Where in the host's program something was done or asked for.
#pragma once

#include <cstdint>
#include <string>

namespace kernelproof::sim {

// It only keeps return addresses, and finds their lines when a finding needs them. Equal places
// have one number, which is 0 if nothing is known.
struct Origin {
  // The calling thread's stack, from where it entered the simulator or faulted. `python` has the
  // lines of Python that led there, if any did.
  static Origin here(std::string python);
  static Origin in_python(std::string python);
  // Of an access to memory, for a signal's handler. The thread must hold none of our locks.
  static Origin of_access();
  // For what is known only to have come after it.
  Origin or_later() const;
  bool is_only_a_start() const;

  // As in "a.cu:3, called from a.cu:9". Empty if no line is known.
  std::string lines() const;
  // The lines, or else the function and how to get its lines. Empty if that is unknown too.
  std::string place() const;
  // The place after "at", or after "at or after".
  std::string at_place() const;

  bool operator<(Origin other) const { return number < other.number; }

  uint32_t number = 0;
};

}  // namespace kernelproof::sim
