#include "npu/call.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/declined.h"
#include "cpu/indices.h"
#include "npu/library.h"

#define KP_CHECKED(name, ...) check(context_.op, #name, KP_CANN(name)(__VA_ARGS__))

namespace kp::npu {
namespace {

constexpr size_t kMostAxes = 8;
constexpr int64_t kMostGapBytes = 1 << 16;  // that one copy to the host takes along

// How many elements lie from the lowest address to the highest.
int64_t span_of(const Tensor& view) {
  int64_t span = 1;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    span += (view.shape[axis] - 1) * std::abs(view.strides[axis]);
  }
  return span;
}

bool runs_backwards(const Tensor& view) {
  return std::any_of(view.strides.begin(), view.strides.end(), [](int64_t s) { return s < 0; });
}

}  // namespace

Call::Call(const Context& context) : context_(context) { callers_device_ = enter_device(); }

int32_t Call::enter_device() const {
  int32_t current = -1;
  if (KP_CANN(aclrtGetDevice)(&current) != ACL_SUCCESS) {
    current = -1;
    KP_CANN(aclGetRecentErrMsg)();  // or a later error would begin with this one
  }
  if (current == context_.device) return -1;
  KP_CHECKED(aclrtSetDevice, context_.device);
  return current;
}

// torch_npu keeps its own record of the current device, and goes back to that after allocating.
char* Call::allocate(size_t bytes) const {
  char* const memory = context_.allocator->allocate(bytes);
  enter_device();
  return memory;
}

Call::~Call() {
  // The first releases cannot destroy an executor.
  const auto destroy =
      reinterpret_cast<aclnnStatus (*)(aclOpExecutor*)>(find_function("aclDestroyAclOpExecutor"));
  for (const Step& step : steps_) {
    if (step.executor && destroy) destroy(step.executor);
  }
  for (const auto& release : releases_) release();
  if (callers_device_ >= 0) KP_CANN(aclrtSetDevice)(callers_device_);
}

void Call::require(bool holds, const char* limit) const {
  if (!holds) throw Declined(context_.op + (": " + std::string(limit)));
}

Tensor Call::temporary(aclDataType type, const Integers& shape) {
  Tensor made = row_major(nullptr, type, shape);
  made.data = allocate(made.count() * bytes_of(type));
  return made;
}

Tensor Call::input(const Tensor& view, const Integers& shape, aclDataType type) {
  if (view.is_dense() && view.type == type) return view.reshaped(shape);
  const Tensor copy = temporary(type, view.shape);
  plan(kInplaceCopy, copy, view);
  return copy.reshaped(shape);
}

Tensor Call::output(const Tensor& view, const Integers& shape) {
  return view.is_dense() ? view.reshaped(shape) : late_output(view, shape, view.type);
}

Tensor Call::late_output(const Tensor& view, const Integers& shape, aclDataType type) {
  late_copies_.emplace_back(view, temporary(type, view.shape));
  return late_copies_.back().second.reshaped(shape);
}

Tensor Call::gathered(const Tensor& view, const Integers& rows) {
  Integers shape = view.shape;
  shape[0] = rows.size();
  const Tensor chosen = temporary(view.type, shape);
  plan(kIndexSelect, view, 0, upload(rows, ACL_INT64), chosen);
  return chosen;
}

void Call::scatter(const Tensor& view, const Integers& rows, const Tensor& source) {
  plan(kInplaceIndexCopy, view, 0, upload(rows, ACL_INT64), source);
}

Tensor Call::counting(int64_t count, aclDataType type) {
  const Tensor numbers = temporary(type, {count});
  plan(kArange, {0}, {count}, {1}, numbers);
  return numbers;
}

// A copy does not wait by itself, and new memory may still be in use by the stream's earlier work.
void Call::wait() {
  if (!std::exchange(has_waited_, true)) KP_CHECKED(aclrtSynchronizeStream, context_.stream);
}

Integers Call::read(const Tensor& indices) {
  Integers values;
  if (indices.count() > 0) read_into(values, indices);
  return values;
}

std::vector<float> Call::read_floats(Tensor view) {
  if (view.type != ACL_FLOAT) {
    Call cast(context_);
    view = cast.input(view, view.shape, ACL_FLOAT);
    cast.run();
    has_waited_ = false;
  }
  view.type = ACL_INT32;
  std::vector<float> values;
  for (const int32_t bits : read(view)) std::memcpy(&values.emplace_back(), &bits, sizeof bits);
  return values;
}

void Call::read_into(Integers& values, const Tensor& indices) {
  const int64_t size = bytes_of(indices.type), span = span_of(indices), count = indices.count();
  if (runs_backwards(indices) || (span - count) * size > kMostGapBytes) {
    const Integers shape(indices.shape.begin() + 1, indices.shape.end());
    const Integers strides(indices.strides.begin() + 1, indices.strides.end());
    for (int64_t row = 0; row < indices.shape[0]; ++row) {
      read_into(values, {indices.slice(0, row, 1).data, indices.type, shape, strides});
    }
    return;
  }
  wait();
  std::vector<char> bytes(span * size);
  KP_CHECKED(aclrtMemcpy, bytes.data(), bytes.size(), indices.data, bytes.size(),
             ACL_MEMCPY_DEVICE_TO_HOST);
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0, rest = i;
    for (size_t axis = indices.shape.size(); axis-- > 0; rest /= indices.shape[axis]) {
      place += rest % indices.shape[axis] * indices.strides[axis];
    }
    values.push_back(size == 8 ? reinterpret_cast<const int64_t*>(bytes.data())[place]
                               : reinterpret_cast<const int32_t*>(bytes.data())[place]);
  }
}

Tensor Call::upload_bytes(const void* bytes, aclDataType type, int64_t count) {
  const Tensor made = temporary(type, {count});
  const size_t size = count * bytes_of(type);
  wait();
  KP_CHECKED(aclrtMemcpy, made.data, size, bytes, size, ACL_MEMCPY_HOST_TO_DEVICE);
  return made;
}

Tensor Call::upload(const Integers& values, aclDataType type) {
  if (type == ACL_INT64) return upload_bytes(values.data(), type, values.size());
  const std::vector<int32_t> narrow(values.begin(), values.end());
  require(std::equal(values.begin(), values.end(), narrow.begin()), "CANN takes 32-bit indices");
  return upload_bytes(narrow.data(), type, values.size());
}

Tensor Call::upload_floats(const std::vector<float>& values) {
  return upload_bytes(values.data(), ACL_FLOAT, values.size());
}

void Call::check_index(const char* name, int64_t position, int64_t value, int64_t least,
                       int64_t most) const {
  if (value >= least && value <= most) return;
  cpu::index_error(context_.op, name, position, value, std::max<int64_t>(least, 0), most);
}

Integers Call::read_checked(const char* name, const Indices& indices, int64_t least, int64_t most) {
  const Integers values = read(tensor_of(indices));
  for (size_t i = 0; i < values.size(); ++i) check_index(name, i, values[i], least, most);
  return values;
}

Call::Step Call::find(const char* name, const char* release) const {
  const Step step{name, find_function(name + std::string("GetWorkspaceSize")), find_function(name)};
  if (step.first_phase && step.second_phase) return step;
  throw Declined(context_.op + (": this CANN lacks " + std::string(name)) + ", which CANN " +
                 release + " has");
}

void Call::add(const Step& step, int status) {
  check(context_.op, step.name + std::string("GetWorkspaceSize"), status);
  steps_.push_back(step);
}

void Call::run() {
  for (const auto& [to, from] : late_copies_) plan(kInplaceCopy, to, from);

  // They run in turn, so they share one workspace.
  uint64_t most = 0;
  for (const Step& step : steps_) most = std::max(most, step.workspace_bytes);
  char* const workspace = most ? allocate(most) : nullptr;
  for (Step& step : steps_) {
    using SecondPhase = aclnnStatus (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);
    const auto launch = reinterpret_cast<SecondPhase>(step.second_phase);
    aclOpExecutor* const executor = std::exchange(step.executor, nullptr);
    void* const its_workspace = step.workspace_bytes ? workspace : nullptr;
    check(context_.op, step.name,
          launch(its_workspace, step.workspace_bytes, executor, context_.stream));
  }
}

// A view is given as torch_npu gives it: an aligned address, an offset and a flat storage.
aclTensor* Call::describe(const Tensor& view) const {
  require(view.shape.size() <= kMostAxes, "CANN takes at most 8 axes");
  require(!runs_backwards(view), "CANN takes no negative stride");
  const int64_t skew = reinterpret_cast<uintptr_t>(view.data) % kAlignment;
  const int64_t offset = skew / bytes_of(view.type);
  const Integers storage = view.is_dense() ? view.shape : Integers{offset + span_of(view)};
  aclTensor* const tensor = KP_CANN(aclCreateTensor)(
      view.shape.data(), view.shape.size(), view.type, view.strides.data(), offset, ACL_FORMAT_ND,
      storage.data(), storage.size(), view.data - skew);
  check(context_.op, "aclCreateTensor", !tensor);
  return tensor;
}

template <typename Handle>
Handle* Call::owned(Handle* handle, aclnnStatus (*destroy)(const Handle*)) {
  check(context_.op, "creating an argument", !handle);
  releases_.push_back([=] { destroy(handle); });
  return handle;
}

aclTensor* Call::in_c(const Tensor& view) {
  return view.data ? owned(describe(view), KP_CANN(aclDestroyTensor)) : nullptr;
}

// A list destroys its members.
aclTensorList* Call::in_c(const List& list) {
  if (list.members.empty()) return nullptr;
  struct Unlisted {
    std::vector<const aclTensor*> members;
    ~Unlisted() { std::for_each(members.begin(), members.end(), KP_CANN(aclDestroyTensor)); }
  } unlisted;
  auto& members = unlisted.members;
  for (const Tensor& member : list.members) members.push_back(describe(member));
  aclTensorList* const made = KP_CANN(aclCreateTensorList)(members.data(), members.size());
  if (made) members.clear();
  return owned(made, KP_CANN(aclDestroyTensorList));
}

aclIntArray* Call::in_c(const Integers& values) {
  if (values.empty()) return nullptr;
  return owned(KP_CANN(aclCreateIntArray)(values.data(), values.size()),
               KP_CANN(aclDestroyIntArray));
}

aclScalar* Call::in_c(Scalar scalar) {
  return owned(KP_CANN(aclCreateScalar)(&scalar.value, ACL_INT64), KP_CANN(aclDestroyScalar));
}

}  // namespace kp::npu
