// The RMS norms. They compute in fp32, and only AddRmsNorm rounds before gamma too.
#include <cmath>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

namespace {

struct Norm {
  Tensor gamma, y, rstd;
  float epsilon;

  // Gamma has the last axes of x, and rstdOut has 1 in their place.
  Norm(Operands& operands, const Tensor& x, const aclTensor* gamma_, const Types& gamma_types,
       double epsilon_, const aclTensor* y_, const aclTensor* rstd_, Strides outputs = Strides::any)
      : gamma(operands.input(gamma_, "gamma", gamma_types)), epsilon(epsilon_) {
    const size_t axes = gamma.shape.size();
    expect(axes <= x.shape.size() && Shape(x.shape.end() - axes, x.shape.end()) == gamma.shape,
           "gamma must have the last axes of x", operands.shape_error);
    expect(epsilon_ >= 0, "epsilon is negative", operands.shape_error);
    Shape reduced = x.shape;
    std::fill(reduced.end() - axes, reduced.end(), 1);
    y = operands.output(y_, "yOut", x.type, x.shape, outputs);
    rstd = operands.output(rstd_, "rstdOut", ACL_FLOAT, reduced, outputs);
  }

  Floats normalised(Floats x) const {
    const int64_t width = gamma.count();
    Floats roots;
    for (float* row = x.data(); row < x.data() + x.size(); row += width) {
      const float root = 1 / std::sqrt(dot(row, row, width) / width + epsilon);
      for (int64_t i = 0; i < width; ++i) row[i] *= root;
      roots.push_back(root);
    }
    store(rstd, roots);
    return x;
  }

  void store_weighted(Floats x, float gamma_offset = 0) const {
    Floats weights = floats_of(gamma);
    for (float& weight : weights) weight += gamma_offset;
    const int64_t width = weights.size();
    const float* const factors = weights.data();
    for (float* row = x.data(); row < x.data() + x.size(); row += width) {
      for (int64_t i = 0; i < width; ++i) row[i] *= factors[i];
    }
    store(y, x);
  }
};

}  // namespace

KP_STANDIN_OPERATOR(aclnnRmsNorm, const aclTensor* x, const aclTensor* gamma, double epsilon,
                    const aclTensor* yOut, const aclTensor* rstdOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    const Tensor input = operands.input(x, "x", kFloatTypes);
    const Norm norm(operands, input, gamma, {input.type, ACL_FLOAT}, epsilon, yOut, rstdOut,
                    Strides::contiguous);
    return [=] { norm.store_weighted(norm.normalised(floats_of(input))); };
  });
}

KP_STANDIN_OPERATOR(aclnnGemmaRmsNorm, const aclTensor* x, const aclTensor* gamma, double epsilon,
                    aclTensor* yOut, aclTensor* rstdOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    const Tensor input = operands.input(x, "x", kFloatTypes);
    const Norm norm(operands, input, gamma, {input.type}, epsilon, yOut, rstdOut);
    return [=] { norm.store_weighted(norm.normalised(floats_of(input)), 1); };
  });
}

KP_STANDIN_OPERATOR(aclnnAddRmsNorm, const aclTensor* x1, const aclTensor* x2,
                    const aclTensor* gamma, double epsilon, aclTensor* yOut, aclTensor* rstdOut,
                    aclTensor* xOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor first = operands.input(x1, "x1", kFloatTypes);
    const Tensor second = operands.input_like(x2, "x2", first.type, first.shape);
    const Norm norm(operands, first, gamma, {first.type}, epsilon, yOut, rstdOut);
    const Tensor sum = operands.output(xOut, "xOut", first.type, first.shape, Strides::any);
    return [=] {
      Floats values = floats_of(first);
      scale_and_add(values.data(), 1, floats_of(second).data(), 1, values.size());
      store(sum, values);
      // Its kernel adds fp16 in fp16. Of bf16 it normalises the sum in fp32, not the stored one.
      store(norm.y, norm.normalised(sum.type == ACL_BF16 ? values : floats_of(sum)));
      norm.store_weighted(floats_of(norm.y));
    };
  });
}
