#include "sim/machine/strands.h"

#include <utility>

namespace kernelproof::sim {
namespace {

constexpr size_t kStackBytes = 8 << 20;  // as a thread has, since a callback may run on it

thread_local Strands* starting_strands;

}  // namespace

void Strands::start(Work work) {
  auto strand = std::make_unique<Strand>();
  strand->work = std::move(work), strand->stack = std::make_unique<ZeroedArray<char>>(kStackBytes);
  getcontext(&strand->context);
  strand->context.uc_stack.ss_sp = strand->stack->data();
  strand->context.uc_stack.ss_size = kStackBytes;
  makecontext(&strand->context, enter, 0);
  waiting_.push_front(std::move(strand));
  starting_strands = this;
  pass();
}

void Strands::pass() {
  if (waiting_.empty()) return;
  Strand& own = *waiting_.emplace_back(std::move(current_));
  current_ = std::move(waiting_.front()), waiting_.pop_front();
  swapcontext(&own.context, &current_->context);
  ended_.reset();
}

void Strands::enter() {
  Strands& all = *starting_strands;
  try {
    std::exchange(all.current_->work, {})();
  } catch (...) {
    all.failure_ = std::current_exception();
  }
  all.ended_ = std::exchange(all.current_, std::move(all.waiting_.front()));
  all.waiting_.pop_front();
  setcontext(&all.current_->context);
}

void Strands::rethrow() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace kernelproof::sim
