#include <cmath>

#include "bindings/launch.h"
#include "bindings/module.h"
#include "bindings/sequences.h"
#include "ops/delta_rule/params.h"

namespace kp::bindings::delta_rule {

enum class Final { none, in_place, anew };

struct Handles {
  py::handle q, k, v, g, beta, scale, initial_state, cu_seqlens, slots, accepted, normalises;
};

DeltaStates states_in(const Array& array) {
  return {array.data, array.stride(0), array.stride(1), array.stride(2)};
}

DeltaRuleParams describe_heads(const Array& q, const Array& k, const Array& v, const Array& g,
                               const Array& beta) {
  q.float_type();
  k.expect_type_of(q), v.expect_type_of(q);
  if (q.ndim != 4 || q.size(3) < 1 || q.size(3) > kMostDeltaKey) {
    q.wrong_shape("[batch, tokens, key_heads, size] with a size from 1 to 256");
  }
  k.expect_shape_of(q);
  const int64_t heads = q.size(2);
  if (v.ndim != 4 || !v.shares_leading_shape(q, 2) || (heads ? v.size(2) % heads : v.size(2))) {
    v.wrong_shape(describe(q.leading_shape(2)) + " like q, then a multiple of its " +
                  std::to_string(heads) + " heads, and a size");
  }
  g.expect_shape(v.leading_shape(3)), beta.expect_shape(v.leading_shape(3));

  DeltaRuleParams p{};
  p.op = q.op, p.key_size = q.size(3), p.value_size = v.size(3);
  p.group = heads ? v.size(2) / heads : 1;
  p.q = q.any_heads(), p.k = k.any_heads(), p.v = v.any_heads();
  p.g = {g.float_type(), g.rows()}, p.beta = {beta.float_type(), beta.rows()};
  return p;
}

py::tuple apply_rule(const char* op, const Handles& h, Final final, bool is_chunked) {
  const Array q({op, "q", h.q}), k({op, "k", h.k}), v({op, "v", h.v}), g({op, "g", h.g}),
      beta({op, "beta", h.beta});
  const OptionalArray initial({op, "initial_state", h.initial_state}),
      starts({op, "cu_seqlens", h.cu_seqlens}),
      slots({op, "ssm_state_indices", h.slots}, Inner::any_stride),
      accepted({op, "num_accepted_tokens", h.accepted});
  DeltaRuleParams p = describe_heads(q, k, v, g, beta);
  p.scale = h.scale.is_none() ? static_cast<float>(1 / std::sqrt(p.key_size))
                              : Argument{op, "scale", h.scale}.finite_float();
  p.normalises = Argument{op, "use_qk_l2norm_in_kernel", h.normalises}.boolean();
  p.is_chunked = is_chunked;
  if (starts && q.size(0) != 1) q.wrong_shape("a batch of 1, as cu_seqlens is given");
  if (initial) {
    initial->expect_type(kFloat32);
    initial->expect_ndim(4, 4, "[states, value_heads, key_size, value_size]");
    initial->expect_shape({initial->size(0), v.size(2), p.key_size, p.value_size});
    p.initial = states_in(*initial);
  }
  if (final == Final::in_place && !initial) final = Final::anew;
  if (slots && final != Final::in_place) {
    slots->value_error("is given", "None, as slots need an initial_state and inplace_final_state");
  }
  p.sequences = check_sequences(q.size(0), q.count(2), starts, initial, slots, accepted);
  p.keeps_each_token = slots && slots->ndim == 2;
  if (accepted && !p.keeps_each_token) {
    accepted->value_error("is given", "None, as ssm_state_indices has no axis of tokens");
  }
  q.expect_on_its_device({&k, &v, &g, &beta, initial, starts, slots, accepted});

  std::optional<Result> state;
  if (final == Final::anew) {
    state.emplace(q, "final_state", Shape{p.sequences.count, v.size(2), p.key_size, p.value_size},
                  kFloat32);
  } else if (final == Final::in_place) {
    initial->expect_output({&q, &k, &v, &g, &beta, starts, slots, accepted});
  }
  const Array* written = state ? &state->array : final == Final::in_place ? &*initial : nullptr;
  if (written) p.final = states_in(*written);
  const Result out(v, "o", v.leading_shape(4), v.type);
  p.out = out.array.any_heads();
  const Writes writes({&out.array, written}, {&q, &k, &v, &g, &beta, initial});
  if (v.count() > 0 || (state && written->count() > 0)) {
    launch(kp::delta_rule, p, q, delta_rule_scratch_bytes);
  }
  return py::make_tuple(out.object, written ? written->object : py::none());
}

py::tuple fused_recurrent(py::handle q, py::handle k, py::handle v, py::handle g, py::handle beta,
                          py::handle scale, py::handle initial_state, py::handle in_place,
                          py::handle cu_seqlens, py::handle slots, py::handle accepted,
                          py::handle normalises) {
  constexpr const char* op = "fused_recurrent_gated_delta_rule";
  return apply_rule(
      op, {q, k, v, g, beta, scale, initial_state, cu_seqlens, slots, accepted, normalises},
      Argument{op, "inplace_final_state", in_place}.boolean() ? Final::in_place : Final::anew,
      false);
}

py::tuple chunked(py::handle q, py::handle k, py::handle v, py::handle g, py::handle beta,
                  py::handle scale, py::handle initial_state, py::handle output_final_state,
                  py::handle chunk_size, py::handle cu_seqlens, py::handle head_first,
                  py::handle normalises) {
  constexpr const char* op = "chunk_gated_delta_rule";
  Argument{op, "chunk_size", chunk_size}.integer(1);
  if (const Argument first{op, "head_first", head_first}; first.boolean()) {
    first.value_error("is True", "False, with head-major data as transposed views");
  }
  const py::none none;
  return apply_rule(
      op, {q, k, v, g, beta, scale, initial_state, cu_seqlens, none, none, normalises},
      Argument{op, "output_final_state", output_final_state}.boolean() ? Final::anew : Final::none,
      true);
}

void add_to_xllm_delta(py::module_& module) {
  if (!kp::delta_rule) return;
  const auto none = py::none();
  define(module, "fused_recurrent_gated_delta_rule", fused_recurrent,
         "Returns (o, the final state) of the gated delta rule, for decoding.", "q"_a, "k"_a, "v"_a,
         "g"_a, "beta"_a, "scale"_a = none, "initial_state"_a = none,
         "inplace_final_state"_a = true, "cu_seqlens"_a = none, "ssm_state_indices"_a = none,
         "num_accepted_tokens"_a = none, "use_qk_l2norm_in_kernel"_a = false);
  define(module, "chunk_gated_delta_rule", chunked,
         "Returns (o, the final state or None) of the gated delta rule, for prefill.", "q"_a, "k"_a,
         "v"_a, "g"_a, "beta"_a, "scale"_a = none, "initial_state"_a = none,
         "output_final_state"_a = false, "chunk_size"_a = 64, "cu_seqlens"_a = none,
         "head_first"_a = false, "use_qk_l2norm_in_kernel"_a = false);
}

}  // namespace kp::bindings::delta_rule
