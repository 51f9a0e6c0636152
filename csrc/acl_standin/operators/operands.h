// An operator's first phase checks its arguments, and gives the work that its second one queues.
#pragma once

#include "acl_standin/elements.h"

namespace kp::acl {

constexpr int kTilingError = 561002;

using Types = std::vector<aclDataType>;
inline const Types kFloatTypes{ACL_FLOAT, ACL_FLOAT16, ACL_BF16}, kIndexTypes{ACL_INT32, ACL_INT64},
    kAnyType{ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT8, ACL_UINT8, ACL_BOOL, ACL_INT32, ACL_INT64};

enum class Strides { any, contiguous };

void expect(bool holds, const std::string& otherwise, int code = kBadArgument);
void at_most(int64_t value, int64_t limit, const std::string& what, int code = kBadArgument);

// What the reference leaves to the caller is a fault, as the work runs.
Shape distinct_integers_of(const Tensor&);
void require_within(const Tensor&, int least, int most);

class Operands {
 public:
  // `axes` of 0 means any number from 1.
  Tensor input(const aclTensor*, const char* name, const Types&, size_t axes = 0,
               Strides = Strides::any);
  Tensor input_like(const aclTensor*, const char* name, aclDataType, const Shape&,
                    Strides = Strides::any);

  // It may overlap no operand that came before.
  Tensor output(const aclTensor*, const char* name, aclDataType, const Shape&,
                Strides = Strides::contiguous);

  const aclTensor* only_member(const aclTensorList*, const char* name) const;

  std::vector<const aclTensor*> handles;
  int shape_error = kBadArgument;  // some operators leave shapes to their tiling
};

using Work = std::function<void()>;

// `function` is the first phase's name.
aclnnStatus first_phase(const char* function, uint64_t* workspace_bytes, aclOpExecutor**,
                        const std::function<Work(Operands&)>& check);

template <typename... Arguments>
bool any_given(Arguments... arguments) {
  return (static_cast<bool>(arguments) || ...);
}

}  // namespace kp::acl

#define KP_EXPORTED extern "C" __attribute__((visibility("default"))) aclnnStatus

// Defines an operator's second phase, and declares its first, whose body follows.
#define KP_STANDIN_OPERATOR(name, ...)                                                        \
  KP_EXPORTED name(void* workspace, uint64_t size, aclOpExecutor* executor, aclrtStream on) { \
    return kp::acl::second_phase(#name, workspace, size, executor, on);                       \
  }                                                                                           \
  KP_EXPORTED name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspaceSize, aclOpExecutor** executor)
