#include <algorithm>

#include "npu/call.h"
#include "ops/sampling/params.h"

namespace kp {

// CANN's samplers draw their own numbers, and ours may be given them.
static const npu::Lacks kSamplers{"random_sample", "top_k_top_p_sample"};

void sampling(const SamplingParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const auto for_each_row = [&](auto values, auto otherwise) {
    values.resize(p.rows, values.empty() ? otherwise : +values[0]);
    return values;
  };
  const auto floats = [&](const AnyRows& option) {
    return for_each_row(option ? call.read_floats(tensor_of(option, 1)) : std::vector<float>{}, 1);
  };
  std::vector<float> temperatures = floats(p.temperatures), top_p = floats(p.top_p);
  Integers top_k = for_each_row(p.top_k ? call.read(tensor_of(p.top_k)) : Integers{}, 0);
  for (int64_t row = 0; row < p.rows; ++row) {
    if (top_k[row] <= 0 || top_k[row] > p.width) top_k[row] = p.width;
    if (!(temperatures[row] > 0)) temperatures[row] = top_k[row] = 1;
    if (top_p[row] <= 0) top_k[row] = 1;
    if (!(top_p[row] > 0 && top_p[row] < 1)) top_p[row] = 1;
  }

  // In fp32, as the operator takes p in the logits' type.
  const Integers shape{p.rows, p.width};
  const Tensor logits = tensor_of(p.values, p.width), scaled = call.temporary(ACL_FLOAT, shape);
  call.plan(kDiv, call.input(logits, shape, ACL_FLOAT),
            call.upload_floats(temperatures).reshaped({p.rows, 1}), scaled);
  const bool has_top_p = *std::min_element(top_p.begin(), top_p.end()) < 1;
  call.plan(kApplyTopKTopP, scaled, has_top_p ? call.upload_floats(top_p) : Tensor{},
            call.upload(top_k, ACL_INT32), call.late_output(logits, shape, ACL_FLOAT));
  call.run();
}

}  // namespace kp
