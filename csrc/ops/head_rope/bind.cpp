#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/head_rope/params.h"

namespace kp::bindings::head_rope {

// `count` heads of each row, from the `first`.
AnyHeads heads_in(const Array& array, int64_t first, int64_t count, int64_t head_size) {
  AnyHeads heads{array.float_type(), {array.rows(), count, head_size * array.element_bytes}};
  heads.heads.tokens.data += first * heads.heads.stride;
  return heads;
}

void fused_qk_norm_rope(py::handle qkv_, py::handle num_heads_q, py::handle num_heads_k,
                        py::handle num_heads_v, py::handle head_dim, py::handle eps,
                        py::handle q_weight_, py::handle k_weight_, py::handle cache_,
                        py::handle interleaved, py::handle position_ids, py::handle weight_offset) {
  constexpr const char* op = "fused_qk_norm_rope";
  const Array qkv({op, "qkv", qkv_}), q_weight({op, "q_weight", q_weight_}),
      k_weight({op, "k_weight", k_weight_}), cache({op, "cos_sin_cache", cache_}),
      positions({op, "position_ids", position_ids});
  const int64_t of_q = Argument{op, "num_heads_q", num_heads_q}.integer(0, INT32_MAX),
                of_k = Argument{op, "num_heads_k", num_heads_k}.integer(0, INT32_MAX),
                of_v = Argument{op, "num_heads_v", num_heads_v}.integer(0, INT32_MAX);
  HeadRopeParams p{};
  p.op = op;
  p.head_size = Argument{op, "head_dim", head_dim}.integer(2, kMostRotatedHead);
  p.eps = Argument{op, "eps", eps}.non_negative_float();
  p.weight_offset = Argument{op, "weight_offset", weight_offset}.finite_float();
  p.is_neox = !Argument{op, "interleaved", interleaved}.boolean();
  p.positions = positions.indices();
  positions.expect_ndim(1, 1, "[tokens]");
  p.tokens = positions.count();
  qkv.expect_shape({p.tokens, (of_q + of_k + of_v) * p.head_size});
  p.q = heads_in(qkv, 0, of_q, p.head_size), p.k = heads_in(qkv, of_q, of_k, p.head_size);
  p.q_weight = q_weight.vector_of(p.head_size), p.k_weight = k_weight.vector_of(p.head_size);
  if (cache.ndim != 2 || cache.size(1) == 0 || cache.size(1) % 2 || cache.size(1) > p.head_size) {
    cache.wrong_shape("[max_positions, rot] with rot even, from 2 to head_dim");
  }
  p.pairs = cache.size(1) / 2, p.max_positions = cache.size(0);
  p.cos = p.sin = {cache.float_type(), cache.rows()};
  p.sin.rows.data += p.pairs * cache.element_bytes;
  qkv.expect_output({&q_weight, &k_weight, &cache, &positions});
  const Writes writes({&qkv}, {&q_weight, &k_weight, &cache});
  if (p.tokens > 0 && of_q + of_k > 0) launch(kp::head_rope, p, qkv);
}

AnyHeads heads_of(const Array& array, const HeadRopeParams& p) {
  const bool fits = array.ndim == 3 ? array.size(2) == p.head_size
                                    : array.ndim == 2 && array.size(1) % p.head_size == 0;
  if (!fits || array.size(0) != p.tokens) {
    const std::string tokens = std::to_string(p.tokens), size = std::to_string(p.head_size);
    array.wrong_shape("[" + tokens + ", heads * " + size + "] or [" + tokens + ", heads, " + size +
                      "], with the tokens of cos");
  }
  if (array.ndim == 3) return {array.float_type(), array.heads()};
  return heads_in(array, 0, array.size(1) / p.head_size, p.head_size);
}

void read_sections(HeadRopeParams& p, const Argument& sections) {
  const bool is_list = PyList_Check(sections.object.ptr()) || PyTuple_Check(sections.object.ptr());
  if (!is_list) sections.wrong_type("a list of three integers");
  const py::tuple counts(py::reinterpret_borrow<py::object>(sections.object));
  int total = 0;
  for (size_t axis = 0; counts.size() == 3 && axis < 3; ++axis) {
    const py::object count = counts[axis];
    total += p.sections[axis] = Argument{p.op, sections.name, count}.integer(0, kMostRotatedHead);
  }
  if (total != p.pairs) {
    sections.value_error("is " + std::string(py::repr(counts)),
                         "three counts that add up to rotary_dim / 2, " + std::to_string(p.pairs));
  }
}

void mrope(py::handle q_, py::handle k_, py::handle cos_, py::handle sin_, py::handle sections,
           py::handle head_size, py::handle rotary_dim, py::handle interleaved) {
  constexpr const char* op = "mrope";
  const Array q({op, "q", q_}), k({op, "k", k_}), cos({op, "cos", cos_}), sin({op, "sin", sin_});
  HeadRopeParams p{};
  p.op = op, p.is_neox = true;
  p.head_size = Argument{op, "head_size", head_size}.integer(2, kMostRotatedHead);
  const Argument rotated{op, "rotary_dim", rotary_dim};
  p.pairs = rotated.integer(2, p.head_size) / 2;
  if (rotated.integer(2) % 2) rotated.value_error("is odd", "an even number");
  read_sections(p, {op, "mrope_section", sections});
  p.sections_take_turns = Argument{op, "mrope_interleaved", interleaved}.boolean();
  cos.expect_ndim(3, 3, "[3, tokens, rotary_dim / 2]");
  p.tokens = cos.size(1);
  cos.expect_shape({3, p.tokens, p.pairs});
  sin.expect_shape_of(cos);
  p.cos = {cos.float_type(), cos.rows()}, p.sin = {sin.float_type(), sin.rows()};
  p.q = heads_of(q, p), p.k = heads_of(k, p);
  k.expect_type_of(q);
  q.expect_output({&k, &cos, &sin});
  k.expect_output({&cos, &sin});
  const Writes writes({&q, &k}, {&cos, &sin});
  if (q.count() + k.count() > 0) launch(kp::head_rope, p, q);
}

void add_to_xllm_rope(py::module_& module) {
  if (!kp::head_rope) return;
  define(module, "fused_qk_norm_rope", fused_qk_norm_rope,
         "Normalises and rotates the q and k heads of qkv, in place.", "qkv"_a, "num_heads_q"_a,
         "num_heads_k"_a, "num_heads_v"_a, "head_dim"_a, "eps"_a, "q_weight"_a, "k_weight"_a,
         "cos_sin_cache"_a, "interleaved"_a, "position_ids"_a, "weight_offset"_a = 0.0);
  define(module, "mrope", mrope, "Rotates q and k in place, by time, height and width.", "q"_a,
         "k"_a, "cos"_a, "sin"_a, "mrope_section"_a, "head_size"_a, "rotary_dim"_a,
         "mrope_interleaved"_a = false);
}

}  // namespace kp::bindings::head_rope
