#include <exception>

#include "bindings/bindings.h"

namespace batchfeed::bindings {

// The GIL is retaken by plain calls, not by a destructor: Python ends a daemon thread that asks
// for it during shutdown by unwinding the stack, which inside a destructor aborts the process.
Faults run_rows(Lane& lane, Phase phase, size_t rows, const RowTask& task,
                const std::function<void()>& then) {
  PyThreadState* state = PyEval_SaveThread();
  bool interrupted = false;
  const auto poll = [&] {
    PyEval_RestoreThread(state);
    interrupted = PyErr_CheckSignals() != 0;
    state = PyEval_SaveThread();
    if (interrupted) throw Cancelled();
  };
  Faults faults;
  std::exception_ptr failure;
  try {
    for (const Fault& fault : lane.run(phase, rows, task, poll)) {
      faults.emplace_back(fault.row, fault.cause, fault.error_number);
    }
    if (then) then();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (interrupted) throw nb::python_error();
  if (failure) std::rethrow_exception(failure);
  return faults;
}

size_t group_for(size_t rows, size_t bytes) {
  constexpr size_t kGroupBytes = 64 << 10;
  return std::clamp<size_t>(kGroupBytes * rows / std::max<size_t>(bytes, 1), 1, kLargestGroup);
}

Faults run_groups(Lane& lane, size_t rows, size_t size,
                  const std::function<void(const Group&)>& task,
                  const std::function<void()>& then) {
  std::vector<Faults> found((rows + size - 1) / size);
  const auto run = [&](size_t number) {
    task({number, number * size, std::min(rows, (number + 1) * size), found[number]});
  };
  run_rows(lane, Phase::read, found.size(), run, then);
  Faults faults;
  for (const Faults& own : found) faults.insert(faults.end(), own.begin(), own.end());
  return faults;
}

const Registration registration([](nb::module_& module) {
  const nb::exception<Cancelled> cancelled(module, "Cancelled", PyExc_BaseException);

  nb::class_<Pool>(module, "Pool")
      .def(nb::init<int>())
      .def("close", &Pool::close)
      .def("abandon", [](nb::handle self) { self.inc_ref(); });

  nb::class_<Lane>(module, "Lane")
      .def(nb::init<std::shared_ptr<Pool>, int64_t>(), nb::arg("pool").none(), nb::arg("number"))
      .def("cancel", &Lane::cancel)
      .def_prop_ro("cancelled", [](const Lane& lane) { return lane.cancelled.load(); })
      .def_prop_ro("seconds", [](const Lane& lane) {
        const auto seconds = [](int64_t time) { return static_cast<double>(time) * 1e-9; };
        return std::tuple(seconds(lane.read_time), seconds(lane.decode_time),
                          seconds(lane.render_time - lane.decode_time));
      });
});

}  // namespace batchfeed::bindings
