#include <random>

#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/sampling/params.h"

namespace kp::bindings::sampling {

// It has one entry for all the rows, or one for each.
Rows by_row(const Array& option, const Array& values) {
  option.expect_on_device_of(values);
  const int64_t rows = values.count(values.ndim - 1);
  if (option.count() != 1 && option.count() != rows) {
    option.wrong_shape("one entry, or one for each of the " + std::to_string(rows) + " rows");
  }
  return option.rows(option.ndim);
}

struct Filters {
  Filters(const char* op, py::handle temperatures_, py::handle top_k_, py::handle top_p_)
      : temperatures({op, "temperatures", temperatures_}, Inner::any_stride),
        top_k({op, "top_k", top_k_}, Inner::any_stride),
        top_p({op, "top_p", top_p_}, Inner::any_stride) {}

  SamplingParams on(const Array& values) const {
    values.float_type();
    if (values.ndim == 0 || values.size(-1) < 1 || values.size(-1) > kMostVocabulary) {
      values.wrong_shape("[..., vocabulary] with a vocabulary from 1 to 2^23 - 1");
    }
    SamplingParams p{};
    p.op = values.op, p.rows = values.count(values.ndim - 1), p.width = values.size(-1);
    p.values = values.any_rows();
    if (temperatures) p.temperatures = {temperatures->float_type(), by_row(*temperatures, values)};
    if (top_p) p.top_p = {top_p->float_type(), by_row(*top_p, values)};
    if (top_k) p.top_k = {by_row(*top_k, values), top_k->indices().is_64_bit};
    return p;
  }

  const OptionalArray temperatures, top_k, top_p;
};

void apply_top_k_top_p(py::handle logits_, py::handle temperatures, py::handle top_k,
                       py::handle top_p) {
  constexpr const char* op = "apply_top_k_top_p";
  const Array logits({op, "logits", logits_});
  const Filters filters(op, temperatures, top_k, top_p);
  const SamplingParams p = filters.on(logits);
  logits.expect_output({filters.temperatures, filters.top_k, filters.top_p});
  const Writes writes({&logits}, {filters.temperatures, filters.top_p});
  if (p.rows > 0) launch(kp::sampling, p, logits, sampling_scratch_bytes);
}

// torch's generator obeys its seed, and moves on when a graph is replayed.
py::object draw(SamplingParams p, const Array& values, py::handle uniforms_) {
  const Shape shape = values.leading_shape(values.ndim - 1);
  expect_unrecorded(values);
  auto given = py::reinterpret_borrow<py::object>(uniforms_);
  if (given.is_none() && values.is_torch) {
    given = new_array(values, values, {p.rows}, kFloat32).attr("uniform_")();
  }
  const OptionalArray uniforms({p.op, "uniforms", given}, Inner::any_stride);
  if (uniforms) {
    uniforms->expect_type(kFloat32);
    p.uniforms = by_row(*uniforms, values);
  } else {
    std::random_device entropy;
    p.seed = uint64_t{entropy()} << 32 | entropy();
  }
  const Result ids(values, "ids", shape, kInt64);
  p.ids = ids.array.as<int64_t>();
  if (p.rows > 0) launch(kp::sampling, p, values, sampling_scratch_bytes);
  return ids.object;
}

py::object random_sample(py::handle probs_, py::handle uniforms) {
  constexpr const char* op = "random_sample";
  const Array probs({op, "probs", probs_});
  SamplingParams p = Filters(op, py::none(), py::none(), py::none()).on(probs);
  p.are_probabilities = true;
  return draw(p, probs, uniforms);
}

py::object top_k_top_p_sample(py::handle logits_, py::handle temperatures, py::handle top_k,
                              py::handle top_p, py::handle uniforms) {
  constexpr const char* op = "top_k_top_p_sample";
  const Array logits({op, "logits", logits_});
  const Filters filters(op, temperatures, top_k, top_p);
  return draw(filters.on(logits), logits, uniforms);
}

void add_to_xllm_sampling(py::module_& module) {
  if (!kp::sampling) return;
  const auto none = py::none();
  define(module, "apply_top_k_top_p", apply_top_k_top_p,
         "In place: divides by the temperature, and sets what is left out to -inf.", "logits"_a,
         "temperatures"_a, "top_k"_a, "top_p"_a);
  define(module, "random_sample", random_sample, "Returns an id drawn from each row.", "probs"_a,
         "uniforms"_a = none);
  define(module, "top_k_top_p_sample", top_k_top_p_sample,
         "Returns an id drawn from what top-k and top-p leave of each row.", "logits"_a,
         "temperatures"_a = none, "top_k"_a = none, "top_p"_a = none, "uniforms"_a = none);
}

}  // namespace kp::bindings::sampling
