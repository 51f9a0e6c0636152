#include "acl_standin/entry.h"

#include <cstdio>
#include <mutex>
#include <utility>

#include "acl_standin/runtime.h"

namespace kp::acl {
namespace {

std::mutex one_call_at_a_time;
thread_local std::string recent_error;

}  // namespace

int entry(const char* function, const std::function<void()>& body) {
  const std::lock_guard lock(one_call_at_a_time);
  try {
    inject(function);
    body();
    return ACL_SUCCESS;
  } catch (const Failure& failure) {
    recent_error = failure.message;
    if (std::string(function).rfind("aclDestroy", 0) == 0) {
      runtime().bad_release = "failed in " + std::string(function) + ", as " + failure.message;
    }
    return failure.code;
  } catch (const std::exception& error) {
    recent_error = error.what();
    return kRuntimeError;
  }
}

void say(const std::string& line) { std::fprintf(stderr, "ACL stand-in: %s\n", line.c_str()); }

}  // namespace kp::acl

// Reading the message clears it.
const char* aclGetRecentErrMsg() {
  thread_local std::string taken;
  taken = std::exchange(kp::acl::recent_error, "");
  return taken.empty() ? nullptr : taken.c_str();
}
