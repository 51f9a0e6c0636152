// The gated activations, which split an axis in two halves.
#include <cmath>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

namespace {

struct Halves {
  Tensor left, right;

  Halves(const Tensor& whole, int64_t dim) {
    const int64_t axes = whole.shape.size();
    expect(dim >= -axes && dim < axes, "dim names no axis");
    const int64_t axis = (dim + axes) % axes, half = whole.shape[axis] / 2;
    expect(whole.shape[axis] % 2 == 0, "the axis dim has an odd size");
    left = part_of(whole, axis, 0, half), right = part_of(whole, axis, half, half);
  }
};

float silu(float x) { return x / (1 + expf(-x)); }
float gelu(float x) { return x * (erfcf(x * -0.70710678f) / 2); }
float gelu_tanh(float x) { return x / (1 + expf(-1.5957691f * (x + 0.044715f * x * x * x))); }

Floats activated(const Tensor& gates, float (*activation)(float)) {
  Floats values = floats_of(gates);
  for (float *x = values.data(), *end = x + values.size(); x < end; ++x) *x = activation(*x);
  return values;
}

void store_product(const Tensor& out, Floats values, const Tensor& ups) {
  const Floats factors = floats_of(ups);
  const float* factor = factors.data();
  for (float *x = values.data(), *end = x + values.size(); x < end; ++x) *x *= *factor++;
  store(out, values);
}

}  // namespace

KP_STANDIN_OPERATOR(aclnnSwiGlu, const aclTensor* x, int64_t dim, const aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Halves halves(operands.input(x, "x", kFloatTypes, 0, Strides::contiguous), dim);
    const Tensor product = operands.output(out, "out", halves.left.type, halves.left.shape);
    return [=] { store_product(product, activated(halves.left, silu), halves.right); };
  });
}

// The GELU is an output too, so it is rounded before the product.
KP_STANDIN_OPERATOR(aclnnGeGluV3, const aclTensor* self, int64_t dim, int64_t approximate,
                    bool activateLeft, aclTensor* out, aclTensor* outGelu) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Halves halves(operands.input(self, "self", kFloatTypes), dim);
    expect(approximate == 0 || approximate == 1, "approximate must be 0 or 1");
    const Tensor gates = activateLeft ? halves.left : halves.right;
    const Tensor ups = activateLeft ? halves.right : halves.left;
    const Tensor product = operands.output(out, "out", gates.type, gates.shape, Strides::any);
    const Tensor active =
        operands.output(outGelu, "outGelu", gates.type, gates.shape, Strides::any);
    return [=] {
      store(active, activated(gates, approximate ? gelu_tanh : gelu));
      store_product(product, floats_of(active), ups);
    };
  });
}

KP_STANDIN_OPERATOR(aclnnClippedSwiglu, const aclTensor* x, const aclTensor* groupIndexOptional,
                    int64_t dim, double alpha, double limit, double bias, bool interleaved,
                    const aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    expect(!groupIndexOptional, "the stand-in does not model groupIndex");
    expect(limit > 0 || !is_ascend_950(), "limit must be positive", kTilingError);
    Halves halves(operands.input(x, "x", kFloatTypes, 0, Strides::contiguous), dim);
    expect(dim == -1 || !interleaved, "the stand-in interleaves only along dim -1");
    const Tensor product = operands.output(out, "out", halves.left.type, halves.left.shape);
    if (interleaved) {
      halves.left.strides.back() = 2, halves.left.measure();
      halves.right = halves.left, halves.right.address += element_bytes(product.type);
    }
    return [=, slope = float(alpha), most = float(limit), offset = float(bias)] {
      Floats gates = floats_of(halves.left), ups = floats_of(halves.right);
      const float* up = ups.data();
      for (float *a = gates.data(), *end = a + gates.size(); a < end; ++a, ++up) {
        const float gate = *a > most ? most : *a, b = *up > most ? most : *up < -most ? -most : *up;
        *a = gate / (1 + expf(-slope * gate)) * (b + offset);
      }
      store(product, gates);
    };
  });
}
