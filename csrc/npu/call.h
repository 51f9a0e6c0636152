// One call of an op, as a list of aclnn operators. All are planned before the first is launched,
// so a call that we decline, or that CANN refuses, has written nothing.
#pragma once

#include <functional>
#include <string>

#include "core/backend.h"
#include "npu/operators.h"

namespace kp::npu {

// Beside a kernel that serves several ops, it names those that have no stock operator.
struct Lacks {
  Lacks(std::initializer_list<const char*> ops);
};

class Call {
 public:
  explicit Call(const Context&);
  Call(const Call&) = delete;
  ~Call();

  // Declines the call, unless it is within a limit of CANN's.
  void require(bool holds, const char* limit) const;

  Tensor temporary(aclDataType, const Integers& shape);

  // The view's elements in row-major order, with this shape and type: itself, or a copy.
  Tensor input(const Tensor& view, const Integers& shape, aclDataType);
  Tensor input(const Tensor& view, const Integers& shape) { return input(view, shape, view.type); }

  // Where an operator is to write them: the view itself, or what is copied there at the end.
  Tensor output(const Tensor& view, const Integers& shape);
  Tensor late_output(const Tensor& view, const Integers& shape, aclDataType);

  Tensor gathered(const Tensor& view, const Integers& rows);
  void scatter(const Tensor& view, const Integers& rows, const Tensor& source);
  Tensor counting(int64_t count, aclDataType);  // 0, 1, 2 and so on

  // These wait for the stream. CANN checks no index, and takes some lengths from the host.
  Integers read(const Tensor& indices);
  std::vector<float> read_floats(Tensor);
  Tensor upload(const Integers& values, aclDataType);
  Tensor upload_floats(const std::vector<float>& values);

  // Throws std::out_of_range unless the value is from `least` to `most`.
  void check_index(const char* name, int64_t position, int64_t value, int64_t least,
                   int64_t most) const;
  Integers read_checked(const char* name, const Indices&, int64_t least, int64_t most);

  template <typename... Parameters>
  void plan(const Operator<Parameters...>& op, const std::decay_t<Parameters>&... arguments) {
    using FirstPhase = typename Operator<Parameters...>::FirstPhase;
    Step step = find(op.name, op.release);
    const auto first_phase = reinterpret_cast<FirstPhase>(step.first_phase);
    add(step, first_phase(in_c(arguments)..., &step.workspace_bytes, &step.executor));
  }

  void run();

 private:
  struct Step {
    const char* name;
    void *first_phase, *second_phase;
    uint64_t workspace_bytes = 0;
    aclOpExecutor* executor = nullptr;  // until it is launched, which releases it
  };

  int32_t enter_device() const;  // gives the one that it left, or -1
  char* allocate(size_t bytes) const;
  Step find(const char* name, const char* release) const;
  void add(const Step&, int status);
  void wait();
  void read_into(Integers& values, const Tensor& indices);
  Tensor upload_bytes(const void* bytes, aclDataType, int64_t count);

  aclTensor* describe(const Tensor&) const;
  aclTensor* in_c(const Tensor&);
  aclTensorList* in_c(const List&);
  aclIntArray* in_c(const Integers&);
  aclScalar* in_c(Scalar);
  static char* in_c(Text text) { return const_cast<char*>(text); }
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  static Number in_c(Number number) {
    return number;
  }
  template <typename Handle>
  Handle* owned(Handle*, aclnnStatus (*destroy)(const Handle*));

  const Context& context_;
  int32_t callers_device_ = -1;  // if it has one, and that is another
  bool has_waited_ = false;
  std::vector<Step> steps_;
  std::vector<std::pair<Tensor, Tensor>> late_copies_;  // to, from
  std::vector<std::function<void()>> releases_;
};

}  // namespace kp::npu
