#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/moe_expand/params.h"

namespace kp::bindings::moe_expand {

py::object moe_expand_input(py::handle input_, py::handle gather_index, py::handle cusum,
                            py::handle start_expert_id, py::handle expert_size) {
  constexpr const char* op = "moe_expand_input";
  const Array input({op, "input", input_}), sources({op, "gather_index", gather_index});
  const OptionalArray starts({op, "cusum_token_count", cusum});
  input.stored_type();
  input.expect_ndim(2, 2, "[tokens, hidden]");
  sources.expect_ndim(1, 1, "[entries]");
  input.expect_on_its_device({&sources, starts});
  MoeExpandParams p{sources.count(),
                    input.size(0),
                    input.size(1) * input.element_bytes,
                    {},
                    input.rows(),
                    sources.indices(),
                    {},
                    0,
                    0};
  if (starts) {
    p.starts = starts->indices();
    if (starts->ndim != 1 || starts->count() == 0) starts->wrong_shape("[experts + 1]");
    const int64_t experts = starts->count() - 1;
    p.first_expert = Argument{op, "start_expert_id", start_expert_id}.integer(0, experts);
    p.end_expert = p.first_expert +
                   Argument{op, "expert_size", expert_size}.integer(0, experts - p.first_expert);
  }
  const Result out(input, "result", {p.entries, input.size(1)}, input.type);
  p.out = out.array.rows();
  const Writes writes({&out.array}, {&input});
  if (out.array.count() > 0) launch(kp::moe_expand_input, p, input);
  return out.object;
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::moe_expand_input) return;
  define(module, "moe_expand_input", moe_expand_input, "Returns input[gather_index].", "input"_a,
         "gather_index"_a, "cusum_token_count"_a = py::none(), "start_expert_id"_a = 0,
         "expert_size"_a = 0);
}

}  // namespace kp::bindings::moe_expand
