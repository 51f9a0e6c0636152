// Pieces of work that take turns on one host thread, each with a stack of its own.
#pragma once

#include <ucontext.h>

#include <deque>
#include <exception>

#include "sim/machine/agenda.h"
#include "sim/machine/zeroed_array.h"

namespace kernelproof::sim {

// The thread's own stack is one of them, and must outlast the others.
class Strands {
 public:
  size_t others() const { return waiting_.size(); }

  // Both return when it is the caller's turn again.
  void start(Work work);
  void pass();

  // Throws what a strand has ended with, if any has.
  void rethrow();

 private:
  struct Strand {
    ucontext_t context;
    Work work;
    std::unique_ptr<ZeroedArray<char>> stack;
  };

  static void enter();

  std::unique_ptr<Strand> current_ = std::make_unique<Strand>(), ended_;
  std::deque<std::unique_ptr<Strand>> waiting_;
  std::exception_ptr failure_;
};

}  // namespace kernelproof::sim
