#include "bindings/launch.h"
#include "bindings/module.h"
#include "bindings/sequences.h"
#include "ops/conv1d/params.h"

namespace kp::bindings::conv1d {

struct Arrays {
  const Array &x, &weight;
  const OptionalArray& bias;
  const Array *states, *starts, *slots, *accepted, *has_history;
};

// Returns [tokens, channels].
py::object convolve(ConvParams p, const Arrays& a, int token_axis, int64_t batch,
                    const Argument& activation, const Argument& pad_slot) {
  const Array& x = a.x;
  const int64_t tokens = x.size(token_axis);
  p.op = x.op, p.channels = x.size(1 - token_axis);
  p.x = {x.float_type(), x.data};
  p.token_stride = x.stride(token_axis);
  p.channel_stride = p.channels > 1 ? x.stride(1 - token_axis) : x.element_bytes;
  if (a.weight.ndim != 2 || a.weight.size(0) != p.channels || a.weight.size(1) < 1 ||
      a.weight.size(1) > kMostTaps) {
    a.weight.wrong_shape("[" + std::to_string(p.channels) +
                         ", width] with a width from 1 to 4, as x has " +
                         std::to_string(p.channels) + " channels");
  }
  p.taps = a.weight.size(1);
  p.weight = {a.weight.float_type(), a.weight.rows()};
  p.bias = a.bias.vector_of(p.channels);
  p.has_silu = !activation.object.is_none() && activation.choice({"silu", "swish"}) >= 0;
  if (const Array* states = a.states) {
    states->expect_type_of(x);
    if (states->ndim != 3 || states->size(1) != p.channels || states->size(2) < p.taps - 1) {
      states->wrong_shape("[slots, " + std::to_string(p.channels) + ", at least " +
                          std::to_string(p.taps - 1) + "]");
    }
    states->expect_output({&x, &a.weight, a.bias, a.starts, a.slots, a.accepted, a.has_history});
    p.states = {p.x.type, states->count() ? states->data : nullptr};
    std::copy_n(states->strides, 3, p.state_strides);
    p.state_length = states->size(2);
  }
  if (a.slots) a.slots->expect_ndim(1, 1, "[sequences]");
  p.sequences = check_sequences(batch, tokens, a.starts, a.states, a.slots, a.accepted);
  p.sequences.pad_slot = pad_slot.integer(INT64_MIN + 1);
  if (a.has_history) {
    if (a.has_history->type != kUInt8) a.has_history->expect_type(kBool);
    a.has_history->expect_shape({p.sequences.count});
    if (!a.states) a.has_history->value_error("is given", "None, as conv_states is");
    p.has_history = a.has_history->rows(1);
  }
  x.expect_on_its_device({&a.weight, a.bias, a.starts, a.slots});

  const Result out(x, "result", {tokens, p.channels}, x.type);
  p.out = {p.x.type, out.array.data};
  const Writes writes({&out.array, a.states}, {&x, &a.weight, a.bias});
  if (x.count() > 0) launch(kp::causal_conv1d, p, x);
  return out.object;
}

py::object causal_conv1d_fn(py::handle x_, py::handle weight, py::handle bias,
                            py::handle conv_states, py::handle query_start_loc,
                            py::handle cache_indices, py::handle has_initial_state,
                            py::handle activation, py::handle pad_slot_id) {
  constexpr const char* op = "causal_conv1d_fn";
  const Array x({op, "x", x_}, Inner::any_stride);
  x.expect_ndim(2, 2, "[channels, tokens]");
  ConvParams p{};
  p.slots_name = "cache_indices";
  return transposed(convolve(p,
                             {x, Array({op, "weight", weight}), OptionalArray({op, "bias", bias}),
                              OptionalArray({op, "conv_states", conv_states}, Inner::any_stride),
                              OptionalArray({op, "query_start_loc", query_start_loc}),
                              OptionalArray({op, p.slots_name, cache_indices}, Inner::any_stride),
                              nullptr, OptionalArray({op, "has_initial_state", has_initial_state})},
                             1, 1, {op, "activation", activation},
                             {op, "pad_slot_id", pad_slot_id}));
}

py::object causal_conv1d_update(py::handle x_, py::handle conv_state, py::handle weight,
                                py::handle activation, py::handle bias, py::handle indices,
                                py::handle num_accepted_tokens, py::handle query_start_loc,
                                py::handle max_query_len, py::handle pad_slot_id) {
  constexpr const char* op = "causal_conv1d_update";
  const Array x({op, "x", x_}, Inner::any_stride),
      states({op, "conv_state", conv_state}, Inner::any_stride);
  x.expect_ndim(2, 2, "[tokens, channels]");
  Argument{op, "max_query_len", max_query_len}.integer(-1);
  ConvParams p{};
  p.slots_name = "conv_state_indices", p.always_has_history = true;
  return convolve(p,
                  {x, Array({op, "weight", weight}), OptionalArray({op, "bias", bias}), &states,
                   OptionalArray({op, "query_start_loc", query_start_loc}),
                   OptionalArray({op, p.slots_name, indices}, Inner::any_stride),
                   OptionalArray({op, "num_accepted_tokens", num_accepted_tokens}), nullptr},
                  0, x.size(0), {op, "activation", activation}, {op, "pad_slot_id", pad_slot_id});
}

void add_to_xllm_delta(py::module_& module) {
  if (!kp::causal_conv1d) return;
  const auto none = py::none();
  define(module, "causal_conv1d_fn", causal_conv1d_fn,
         "Returns the causal convolution of packed sequences, [channels, tokens].", "x"_a,
         "weight"_a, "bias"_a, "conv_states"_a, "query_start_loc"_a, "cache_indices"_a = none,
         "has_initial_state"_a = none, "activation"_a = "silu", "pad_slot_id"_a = -1);
  define(module, "causal_conv1d_update", causal_conv1d_update,
         "Returns the causal convolution of new tokens, [tokens, channels].", "x"_a, "conv_state"_a,
         "weight"_a, "activation"_a = "silu", "bias"_a = none, "conv_state_indices"_a = none,
         "num_accepted_tokens"_a = none, "query_start_loc"_a = none, "max_query_len"_a = -1,
         "pad_slot_id"_a = -1);
}

}  // namespace kp::bindings::conv1d
