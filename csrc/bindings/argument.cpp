#include "bindings/argument.h"

#include <cfloat>
#include <cmath>

namespace kp {
namespace {

std::string complaint(const Argument& argument, const std::string& came,
                      const std::string& expected) {
  return std::string(argument.op) + ": " + argument.name + " " + came + ", expected " + expected;
}

std::string is_value(py::handle object) { return "is " + std::string(py::repr(object)); }

}  // namespace

void Argument::value_error(const std::string& came, const std::string& expected) const {
  throw py::value_error(complaint(*this, came, expected));
}

void Argument::type_error(const std::string& came, const std::string& expected) const {
  throw py::type_error(complaint(*this, came, expected));
}

void Argument::wrong_type(const std::string& expected) const {
  PyErr_Clear();
  type_error(std::string("has type ") + Py_TYPE(object.ptr())->tp_name, expected);
}

int64_t Argument::integer(int64_t least, int64_t most) const {
  const auto whole = py::reinterpret_steal<py::object>(PyNumber_Index(object.ptr()));
  if (!whole) wrong_type("an integer");
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(whole.ptr(), &overflow);
  if (overflow || value < least || value > most) {
    value_error(is_value(whole), most == INT64_MAX
                                     ? "at least " + std::to_string(least)
                                     : std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

float Argument::finite_float() const {
  const double value = PyFloat_AsDouble(object.ptr());
  if (value == -1 && PyErr_Occurred()) wrong_type("a number");
  if (!(std::abs(value) <= FLT_MAX)) value_error(is_value(object), "a finite fp32 number");
  return static_cast<float>(value);
}

float Argument::non_negative_float() const {
  const float value = finite_float();
  const double exact = PyFloat_AsDouble(object.ptr());
  if (exact < 0) value_error(is_value(object), "at least 0");
  return exact > 0 && value == 0 ? FLT_TRUE_MIN : value;
}

float Argument::positive_float() const {
  const float value = finite_float();
  if (value < FLT_MIN) value_error(is_value(object), "a positive fp32 number, at least 2^-126");
  return value;
}

bool Argument::boolean() const {
  // Numbers only: a string or None here is an argument in the wrong place.
  const int truth = PyNumber_Check(object.ptr()) ? PyObject_IsTrue(object.ptr()) : -1;
  if (truth < 0) wrong_type("True or False");
  return truth;
}

int Argument::choice(std::initializer_list<std::string_view> choices) const {
  Py_ssize_t length = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &length);
  for (const std::string_view& choice : choices) {
    if (text && choice == std::string_view(text, length))
      return static_cast<int>(&choice - choices.begin());
  }
  std::string expected;
  for (const std::string_view choice : choices) {
    expected += (expected.empty() ? "one of '" : ", '") + std::string(choice) + "'";
  }
  if (!text) wrong_type(expected);
  value_error(is_value(object), expected);
}

ElementType Argument::dtype(std::initializer_list<ElementType> choices) const {
  // A numpy dtype has a name, a scalar type has a __name__, and torch's prints as torch.<name>.
  const py::object named = py::getattr(object, "name", py::getattr(object, "__name__", object));
  const std::string name = py::str(named);
  std::string expected;
  for (const ElementType choice : choices) {
    if (name == choice.name() || name == "torch." + choice.name()) return choice;
    expected += (expected.empty() ? "the dtype " : " or ") + choice.name();
  }
  type_error(is_value(object), expected);
}

int64_t Argument::dtype_bytes() const {
  py::object size = py::getattr(object, "itemsize", py::none());
  if (!PyLong_Check(size.ptr()) && !object.is_none()) {
    try {
      if (std::string_view(Py_TYPE(object.ptr())->tp_name) == "torch.dtype") {  // before 2.1
        const py::object empty = py::module_::import("torch").attr("empty");
        size = empty(0, py::arg("dtype") = object).attr("element_size")();
      } else {
        size = py::module_::import("numpy").attr("dtype")(object).attr("itemsize");
      }
    } catch (const py::error_already_set&) {
      size = py::none();
    }
  }
  if (!PyLong_Check(size.ptr()) || size.cast<int64_t>() < 1) {
    type_error(is_value(object), "a torch or numpy dtype");
  }
  return size.cast<int64_t>();
}

}  // namespace kp
