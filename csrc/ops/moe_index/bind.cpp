#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/moe_index/params.h"

namespace kp::bindings::moe_index {

py::tuple moe_compute_index(py::handle expert_id, py::handle num_experts) {
  constexpr const char* op = "moe_compute_index";
  const Array ids({op, "expert_id", expert_id});
  const Indices indices = ids.indices();
  const int64_t entries = ids.count();
  if (entries > INT32_MAX) ids.wrong_shape("fewer than 2^31 entries, as the results are int32");
  const int64_t experts = Argument{op, "num_experts", num_experts}.integer(0, INT32_MAX);

  const Result src_dst(ids, "src_dst", {entries}, kInt32),
      dst_src(ids, "dst_src", {entries}, kInt32), sizes(ids, "expert_sizes", {experts}, kInt32);
  expect_unrecorded(ids);
  if (entries + experts > 0) {
    launch(kp::moe_compute_index,
           {static_cast<int32_t>(entries), static_cast<int32_t>(experts), indices,
            src_dst.array.as<int32_t>(), dst_src.array.as<int32_t>(), sizes.array.as<int32_t>()},
           ids, moe_compute_index_scratch_bytes);
  }
  return py::make_tuple(src_dst.object, dst_src.object, sizes.object);
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::moe_compute_index) return;
  define(module, "moe_compute_index", moe_compute_index,
         "Returns (src_dst, dst_src, expert_sizes) of a stable sort by expert.", "expert_id"_a,
         "num_experts"_a);
}

}  // namespace kp::bindings::moe_index
