// JSON's lists of numbers as arrays, without a Python object for each number.
#include <string_view>

#include "bindings/bindings.h"

namespace batchfeed::bindings {
namespace {

bool is_digit(char sign) { return sign >= '0' && sign <= '9'; }

// Moves `at` past a number, which something else must follow.
double number_at(const char*& at) {
  // So few digits and their power of ten are exact, so their quotient is rounded correctly.
  constexpr int kExactDigits = 15;
  static constexpr double kPowers[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const char* const start = at;
  const char* const first = at += *at == '-' ? 1 : 0;
  uint64_t digits = 0;
  while (is_digit(*at)) digits = 10 * digits + (*at++ - '0');
  const char* const fraction = at += *at == '.' ? 1 : 0;
  while (is_digit(*at)) digits = 10 * digits + (*at++ - '0');
  if (at - first <= kExactDigits && *at != 'e' && *at != 'E') {
    const double size = static_cast<double>(static_cast<int64_t>(digits)) / kPowers[at - fraction];
    return start == first ? size : -size;
  }
  char* end = nullptr;
  const double value = PyOS_string_to_double(start, &end, nullptr);
  if (end == start) throw nb::python_error();
  at = end;
  return value;
}

// Returns false if `text`, which is valid JSON, is anything but a list of numbers.
bool append_numbers(std::string_view text, std::vector<double>& numbers) {
  if (text.size() < 2 || text.front() != '[' || text.back() != ']') return false;
  for (const char* at = text.data() + 1; at != &text.back();) {
    if (is_digit(*at) || *at == '-') {
      numbers.push_back(number_at(at));
    } else if (*at == ',' || (*at > 0 && *at <= ' ')) {
      ++at;
    } else {
      return false;
    }
  }
  return true;
}

std::optional<std::pair<Out<double>, Out<int64_t>>> number_lists(const nb::list& texts) {
  std::vector<double> numbers;
  std::vector<int64_t> lengths;
  for (const nb::handle text : texts) {
    Py_buffer view;
    if (PyObject_GetBuffer(text.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
    const size_t before = numbers.size();
    if (!append_numbers({static_cast<const char*>(view.buf), static_cast<size_t>(view.len)},
                        numbers))
      return std::nullopt;
    lengths.push_back(static_cast<int64_t>(numbers.size() - before));
  }
  return std::pair(as_array(std::move(numbers)), as_array(std::move(lengths)));
}

void bind(nb::module_& module) { module.def("number_lists", number_lists); }

const Registration registration(bind);

}  // namespace
}  // namespace batchfeed::bindings
