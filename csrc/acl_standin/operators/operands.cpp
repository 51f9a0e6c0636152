#include "acl_standin/operators/operands.h"

#include <algorithm>
#include <cstring>

namespace kp::acl {
namespace {

std::string written(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace

void expect(bool holds, const std::string& otherwise, int code) { require(holds, code, otherwise); }

void at_most(int64_t value, int64_t limit, const std::string& what, int code) {
  expect(value <= limit, what + " is " + std::to_string(value) + ", above " + std::to_string(limit),
         code);
}

Shape distinct_integers_of(const Tensor& tensor) {
  const Shape values = integers_of(tensor);
  require(std::set<int64_t>(values.begin(), values.end()).size() == values.size(), kFault,
          tensor.name + std::string(" holds a value twice"));
  return values;
}

void require_within(const Tensor& tensor, int least, int most) {
  const Floats values = floats_of(tensor);
  for (const float *x = values.data(), *end = x + values.size(); x < end; ++x) {
    if (!(*x < least || *x > most)) continue;
    throw Failure{kFault, tensor.name + (" must be from " + std::to_string(least)) + " to " +
                              std::to_string(most)};
  }
}

Tensor Operands::input(const aclTensor* handle, const char* name_, const Types& types, size_t axes,
                       Strides strides) {
  const std::string name = name_;
  require(handle, kNullArgument, name + " is null");
  Tensor tensor = runtime().tensors.at(handle);
  tensor.name = name_;
  expect(std::count(types.begin(), types.end(), tensor.type),
         name + " cannot have the data type " + std::to_string(tensor.type));
  expect(axes ? tensor.shape.size() == axes : !tensor.shape.empty(),
         name + " must have " + (axes ? std::to_string(axes) : "1 to 8") + " axes", shape_error);
  expect(tensor.format == ACL_FORMAT_ND, name + " must have the format ND");
  expect(strides == Strides::any || tensor.is_contiguous, name + " must be contiguous");
  expect(tensor.span > 0, name + " is empty, which the stand-in does not model");
  device_bytes(tensor.address, tensor.span, kBadArgument, name);
  handles.push_back(handle);
  return tensor;
}

Tensor Operands::input_like(const aclTensor* handle, const char* name, aclDataType type,
                            const Shape& shape, Strides strides) {
  const Tensor tensor = input(handle, name, {type}, 0, strides);
  expect(tensor.shape == shape,
         name + (" has the shape " + written(tensor.shape)) + ", expected " + written(shape),
         shape_error);
  return tensor;
}

Tensor Operands::output(const aclTensor* handle, const char* name, aclDataType type,
                        const Shape& shape, Strides strides) {
  const Tensor out = input_like(handle, name, type, shape, strides);
  for (size_t earlier = 0; earlier + 1 < handles.size(); ++earlier) {
    const Tensor& other = runtime().tensors.at(handles[earlier]);
    expect(out.address >= other.address + other.span || other.address >= out.address + out.span,
           name + std::string(" overlaps an input or another output"));
  }
  return out;
}

const aclTensor* Operands::only_member(const aclTensorList* list, const char* name) const {
  require(list, kNullArgument, name + std::string(" is null"));
  const auto& members = runtime().lists.at(list);
  expect(members.size() == 1, "the stand-in models only lists of one tensor");
  return members[0];
}

aclnnStatus first_phase(const char* function, uint64_t* workspace_bytes, aclOpExecutor** executor,
                        const std::function<Work(Operands&)>& check) {
  return entry(function, [&] {
    const int device = current_device();
    require(workspace_bytes && executor, kNullArgument, "workspaceSize or executor is null");
    Operands operands;
    const Work work = check(operands);

    // Sizes differ among operators, and each spoils all of its own, as a real one may.
    const uint64_t size = *workspace_bytes = 512 * operands.handles.size();
    const auto run = [work, size](const void* workspace) {
      std::memset(device_bytes(workspace, size, kFault, "the workspace"), 0xFF, size);
      work();
    };
    *executor =
        runtime().executors.add<aclOpExecutor>({function, device, operands.handles, size, run});
  });
}

}  // namespace kp::acl
