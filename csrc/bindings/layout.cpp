#include "bindings/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace kp {
namespace {

// Decides whether Σ step · x = total has a solution in whole numbers 0 <= x <= most.
class BoundedSum {
 public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].step > step) ++at;
    if (at < count_ && terms_[at].step == step) {
      terms_[at].most += most;
      return;
    }
    std::copy_backward(terms_ + at, terms_ + count_, terms_ + count_ + 1);
    terms_[at] = {step, most, 0, 0};
    ++count_;
  }

  bool reaches(int64_t total) {
    terms_[count_] = {};
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i + 1].reach + terms_[i].step * terms_[i].most;
      terms_[i].divisor = std::gcd(terms_[i + 1].divisor, terms_[i].step);
    }
    return search(0, total);
  }

 private:
  struct Term {
    int64_t step, most;
    int64_t reach, divisor;  // the largest sum and the gcd of this term and the smaller ones
  };

  // Largest step first, which leaves one or two candidates for each term of an ordinary view.
  bool search(int i, int64_t rest) {
    if (rest == 0 || --budget_ < 0) return true;
    const Term& term = terms_[i];
    if (rest < 0 || rest > term.reach || rest % term.divisor != 0) return false;
    for (int64_t x = std::min(term.most, rest / term.step);
         x >= 0 && rest - x * term.step <= terms_[i + 1].reach; --x) {
      if (search(i + 1, rest - x * term.step)) return true;
    }
    return false;
  }

  Term terms_[2 * Layout::kMaxDims + 2];
  int count_ = 0;
  int64_t budget_ = 1 << 22;
};

// True if each axis steps over all that the later ones span, as in any slice of a row-major array.
bool is_nested(const Layout& layout) {
  int64_t span = layout.element_bytes;
  for (int axis = layout.ndim - 1; axis >= 0; --axis) {
    if (layout.shape[axis] == 1) continue;
    if (std::abs(layout.strides[axis]) < span) return false;
    span += std::abs(layout.strides[axis]) * (layout.shape[axis] - 1);
  }
  return true;
}

}  // namespace

Extent extent(const Layout& layout) {
  const auto origin = reinterpret_cast<intptr_t>(layout.data);
  Extent bytes{origin, origin + layout.element_bytes - 1};
  for (int axis = 0; axis < layout.ndim; ++axis) {
    const int64_t span = layout.strides[axis] * (layout.shape[axis] - 1);
    (span < 0 ? bytes.first : bytes.last) += span;
  }
  return bytes;
}

bool overlap(const Layout& a, const Layout& b) {
  const Extent in_a = extent(a), in_b = extent(b);
  if (in_a.last < in_b.first || in_b.last < in_a.first) return false;
  if (a.count() == 0 || b.count() == 0) return false;

  // Walk up from a's first byte and down from b's last: they overlap if the walks can meet.
  BoundedSum walks;
  for (const Layout* layout : {&a, &b}) {
    walks.add(1, layout->element_bytes - 1);
    for (int axis = 0; axis < layout->ndim; ++axis) {
      walks.add(std::abs(layout->strides[axis]), layout->shape[axis] - 1);
    }
  }
  return walks.reaches(in_b.last - in_a.first);
}

bool overlaps_itself(const Layout& layout) {
  if (layout.count() == 0 || is_nested(layout)) return false;

  // Two indices first differ on some axis: by 1 or more there, and by anything on the later ones.
  for (int first = 0; first < layout.ndim; ++first) {
    if (layout.shape[first] == 1) continue;
    BoundedSum difference;
    difference.add(std::abs(layout.strides[first]), layout.shape[first] - 2);
    int64_t total = -std::abs(layout.strides[first]);
    for (int axis = first + 1; axis < layout.ndim; ++axis) {
      difference.add(std::abs(layout.strides[axis]), 2 * (layout.shape[axis] - 1));
      total += std::abs(layout.strides[axis]) * (layout.shape[axis] - 1);
    }
    if (difference.reaches(total)) return true;
  }
  return false;
}

bool same_elements(const Layout& a, const Layout& b) {
  if (a.data != b.data || a.ndim != b.ndim || a.element_bytes != b.element_bytes) return false;
  for (int axis = 0; axis < a.ndim; ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace kp
