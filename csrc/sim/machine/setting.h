// A variable's value for the length of a scope.
#pragma once

#include <utility>

namespace kernelproof::sim {

template <class T>
class Setting {
 public:
  template <class Value>
  Setting(T& variable, Value value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Setting(const Setting&) = delete;
  ~Setting() { variable_ = std::move(before_); }

 private:
  T& variable_;
  T before_;
};

}  // namespace kernelproof::sim
