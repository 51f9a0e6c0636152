#include "bindings/array_list.h"

#include <algorithm>

namespace kp {

size_t ArrayList::append(const Argument& list) {
  if (!PyList_Check(list.object.ptr()) && !PyTuple_Check(list.object.ptr())) {
    list.wrong_type("a list or tuple of arrays");
  }
  const py::tuple& items = owners_.emplace_back(py::reinterpret_borrow<py::object>(list.object));
  for (size_t i = 0; i < items.size(); ++i) {
    names_.push_back(std::string(list.name) + "[" + std::to_string(i) + "]");
    arrays_.emplace_back(
        Argument{list.op, names_.back().c_str(), PyTuple_GET_ITEM(items.ptr(), i)});
  }
  return items.size();
}

// In the order of their first bytes, an array can meet only those that start before its last.
void ArrayList::expect_disjoint() const {
  std::vector<std::pair<Extent, const Array*>> sorted;
  for (const Array& array : arrays_) sorted.emplace_back(extent(array), &array);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& a, const auto& b) { return a.first.first < b.first.first; });
  for (auto a = sorted.begin(); a != sorted.end(); ++a) {
    for (auto b = a + 1; b != sorted.end() && b->first.first <= a->first.last; ++b) {
      if (overlap(*a->second, *b->second)) {
        b->second->value_error(std::string("overlaps ") + a->second->name, "no overlap");
      }
    }
  }
}

}  // namespace kp
