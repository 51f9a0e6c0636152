// A kernel file is compiled once for each instruction set, into namespace kp::cpu::KP_ISA. It ends
// with KP_CPU_DISPATCH(op), which defines kp::op to call the active set's op.
#pragma once

#include "core/backend.h"
#include "cpu/isa.h"

namespace kp::cpu {

template <typename Result, typename Params, typename... Rest>
Params params_of(Result (*)(const Params&, Rest...));

// A kernel that has no use for a set is not compiled for it, and runs as for the set before.
template <typename Function>
Function* active_variant(Function* const* variants) {
  int isa = active_isa();
  while (!variants[isa]) --isa;
  return variants[isa];
}

}  // namespace kp::cpu

#define KP_DECLARE_VARIANT(isa, op) \
  namespace kp::cpu::isa {          \
  KP_KERNEL decltype(kp::op) op;    \
  }
#define KP_VARIANT(isa, op) cpu::isa::op,

#ifdef KP_BASELINE
#define KP_CPU_DISPATCH(op)                                                             \
  KP_FOR_EACH_ISA(KP_DECLARE_VARIANT, op)                                               \
  void kp::op(const decltype(cpu::params_of(kp::op))& params, const Context& context) { \
    static decltype(kp::op)* const variants[] = {KP_FOR_EACH_ISA(KP_VARIANT, op)};      \
    cpu::active_variant(variants)(params, context);                                     \
  }
// The same for a function that takes only the parameters, and returns a size.
#define KP_CPU_DISPATCH_QUERY(op)                                                  \
  KP_FOR_EACH_ISA(KP_DECLARE_VARIANT, op)                                          \
  int64_t kp::op(const decltype(cpu::params_of(kp::op))& params) {                 \
    static decltype(kp::op)* const variants[] = {KP_FOR_EACH_ISA(KP_VARIANT, op)}; \
    return cpu::active_variant(variants)(params);                                  \
  }
#else
#define KP_CPU_DISPATCH(op)
#define KP_CPU_DISPATCH_QUERY(op)
#endif
