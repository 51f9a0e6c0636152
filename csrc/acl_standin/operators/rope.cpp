#include "acl_standin/operators/operands.h"

using namespace kp::acl;

static void rotate(const Tensor& out, const Tensor& in, const Shape& positions, const Tensor& cache,
                   int64_t head_size, bool is_neox) {
  Floats values = floats_of(in);
  const int64_t pairs = cache.shape[1] / 2, step = is_neox ? 1 : 2, apart = is_neox ? pairs : 1;
  float* head = values.data();
  for (const int64_t position : positions) {
    const Floats angles = floats_of(entry_of(cache, position));
    const float *cos = angles.data(), *sin = cos + pairs;
    for (const float* end = head + in.shape[1]; head < end; head += head_size) {
      for (int64_t i = 0; i < pairs; ++i) {
        const float x1 = head[i * step], x2 = head[i * step + apart];
        head[i * step] = x1 * cos[i] - x2 * sin[i];
        head[i * step + apart] = x2 * cos[i] + x1 * sin[i];
      }
    }
  }
  store(out, values);
}

KP_STANDIN_OPERATOR(aclnnRopeWithSinCosCache, const aclTensor* positions, const aclTensor* queryIn,
                    const aclTensor* keyIn, const aclTensor* cosSinCache,
                    const aclIntArray* mropeSection, int64_t headSize, bool isNeoxStyle,
                    aclTensor* queryOut, aclTensor* keyOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    expect(!mropeSection, "the stand-in does not model mropeSection");
    const Tensor places = operands.input(positions, "positions", {ACL_INT64}, 1);
    const Tensor q = operands.input(queryIn, "queryIn", kFloatTypes, 2);
    const Tensor k = operands.input(keyIn, "keyIn", {q.type}, 2);
    const Tensor cache = operands.input(cosSinCache, "cosSinCache", {q.type}, 2);
    const int64_t multiple = q.type == ACL_FLOAT ? 16 : 32, rotary = cache.shape[1];
    expect(rotary <= headSize && rotary % multiple == 0 && headSize % multiple == 0,
           "rotaryDim and headSize must be multiples of " + std::to_string(multiple) +
               ", and the first at most the second");
    for (const Tensor* each : {&q, &k}) {
      expect(each->shape[0] == places.shape[0] && each->shape[1] % headSize == 0,
             each->name + std::string(" must be [numTokens, heads * headSize]"));
    }
    const Tensor q_out = operands.output(queryOut, "queryOut", q.type, q.shape);
    const Tensor k_out = operands.output(keyOut, "keyOut", k.type, k.shape);
    return [=] {
      rotate(q_out, q, integers_of(places), cache, headSize, isNeoxStyle);
      rotate(k_out, k, integers_of(places), cache, headSize, isNeoxStyle);
    };
  });
}
