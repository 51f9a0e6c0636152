// Copies, fills, arithmetic and indexing. A tensor may be strided only if its reference says so.
#include <cstring>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

static Work filling(Operands& operands, aclTensor* handle, int value) {
  const Tensor self = operands.input(handle, "selfRef", kAnyType);
  return [=] {
    if (self.is_contiguous && (value == 0 || element_bytes(self.type) == 1)) {
      std::memset(bytes_of(self), value, self.span);
    } else {
      store(self, Shape(self.count(), value));
    }
  };
}

KP_STANDIN_OPERATOR(aclnnInplaceZero, aclTensor* selfRef) {
  return first_phase(__func__, workspaceSize, executor,
                     [&](Operands& operands) { return filling(operands, selfRef, 0); });
}

KP_STANDIN_OPERATOR(aclnnInplaceOne, aclTensor* selfRef) {
  return first_phase(__func__, workspaceSize, executor,
                     [&](Operands& operands) { return filling(operands, selfRef, 1); });
}

KP_STANDIN_OPERATOR(aclnnInplaceTriu, aclTensor* selfRef, int64_t diagonal) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor self = operands.input(selfRef, "selfRef", kAnyType, 2, Strides::contiguous);
    return [=] {
      char* const bytes = bytes_of(self);
      const int64_t width = self.shape[1], size = element_bytes(self.type);
      for (int64_t row = 0; row < self.shape[0]; ++row) {
        const int64_t below = std::max<int64_t>(std::min(row + diagonal, width), 0);
        std::memset(bytes + row * width * size, 0, below * size);
      }
    };
  });
}

KP_STANDIN_OPERATOR(aclnnInplaceCopy, aclTensor* selfRef, const aclTensor* src) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor self = operands.input(selfRef, "selfRef", kAnyType);
    const Tensor source = operands.input(src, "src", kAnyType);
    expect(self.shape == source.shape, "src differs from selfRef in shape");
    return [=] { copy(self, source); };
  });
}

KP_STANDIN_OPERATOR(aclnnArange, const aclScalar* start, const aclScalar* end,
                    const aclScalar* step, aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    auto& scalars = runtime().scalars;
    const int64_t first = scalars.at(start), length = scalars.at(end) - first,
                  by = scalars.at(step);
    expect(by > 0 && length > 0, "the stand-in models only a range that ascends");
    const aclDataType type = runtime().tensors.at(out).type;
    expect(element_bytes(type) > 1, "out cannot have a type of one byte");
    const Tensor numbers = operands.output(out, "out", type, {(length + by - 1) / by});
    return [=] {
      Shape values(numbers.count());
      for (size_t i = 0; i < values.size(); ++i) values[i] = first + i * by;
      store(numbers, values);
    };
  });
}

KP_STANDIN_OPERATOR(aclnnAdd, const aclTensor* self, const aclTensor* other, const aclScalar* alpha,
                    aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor a = operands.input(self, "self", kFloatTypes);
    const Tensor b = operands.input_like(other, "other", a.type, a.shape);
    const Tensor sum = operands.output(out, "out", a.type, a.shape);
    const float factor = runtime().scalars.at(alpha);
    return [=] {
      Floats values = floats_of(a);
      scale_and_add(values.data(), 1, floats_of(b).data(), factor, values.size());
      store(sum, values);
    };
  });
}

KP_STANDIN_OPERATOR(aclnnDiv, const aclTensor* self, const aclTensor* other, aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor a = operands.input(self, "self", kFloatTypes);
    Tensor b = operands.input(other, "other", {a.type}, a.shape.size());
    for (size_t axis = 0; axis < a.shape.size(); ++axis) {
      expect(b.shape[axis] == a.shape[axis] || b.shape[axis] == 1, "other does not broadcast");
      if (b.shape[axis] == 1) b.shape[axis] = a.shape[axis], b.strides[axis] = 0;
    }
    b.measure();
    const Tensor quotient = operands.output(out, "out", a.type, a.shape);
    return [=] {
      Floats values = floats_of(a), divisors = floats_of(b);
      const float* by = divisors.data();
      for (float *x = values.data(), *end = x + values.size(); x < end; ++x) *x /= *by++;
      store(quotient, values);
    };
  });
}

// The shape of the entries that `index` names.
static Shape indexed_shape(const Tensor& self, int64_t dim, const Tensor& index) {
  expect(dim == 0, "the stand-in indexes only the first axis");
  Shape shape = self.shape;
  shape[0] = index.shape[0];
  return shape;
}

KP_STANDIN_OPERATOR(aclnnIndexSelect, const aclTensor* self, int64_t dim, const aclTensor* index,
                    aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor all = operands.input(self, "self", kAnyType);
    const Tensor picks = operands.input(index, "index", kIndexTypes, 1, Strides::contiguous);
    const Tensor chosen = operands.output(out, "out", all.type, indexed_shape(all, dim, picks));
    return [=] {
      int64_t place = 0;
      for (const int64_t pick : integers_of(picks)) {
        copy(entry_of(chosen, place++), entry_of(all, pick));
      }
    };
  });
}

KP_STANDIN_OPERATOR(aclnnInplaceIndexCopy, aclTensor* selfRef, int64_t dim, const aclTensor* index,
                    const aclTensor* source) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor all = operands.input(selfRef, "selfRef", kAnyType);
    const Tensor picks = operands.input(index, "index", kIndexTypes, 1);
    const Tensor given =
        operands.input_like(source, "source", all.type, indexed_shape(all, dim, picks));
    return [=] {
      int64_t place = 0;
      for (const int64_t pick : integers_of(picks)) {
        copy(entry_of(all, pick), entry_of(given, place++));
      }
    };
  });
}
