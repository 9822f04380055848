// Living inside Python: errors, the interpreter's lock, signals and fork().
#include <time.h>
#include <unistd.h>

#include <utility>

#include "graph/base/interrupt.h"
#include "tools/python/binding.h"
#include "tracing/eager/handles.h"

namespace tracefuse::python {
namespace {

// Asking for signals takes the lock, which another thread may keep for 5 ms.
constexpr int64_t kSignalIntervalMs = 100;
constexpr useconds_t kForkPollUs = 200;

// The lock guards these three.
PyObject* error_type = nullptr;
int threads_in_library = 0;
int forks_waiting = 0;

struct ThreadState {
  PyThreadState* saved = nullptr;  // Set while the thread is in the library, without the lock.
  int64_t next_signal_check_ms = 0;
  bool is_interrupted = false;
};
thread_local ThreadState this_thread;
// How many of the counted calls this thread has paused, to run the handlers of signals.
thread_local int paused_calls = 0;

void TakeLock(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Python ends a daemon thread here at exit, by an unwinding that C++ frames do not survive.
    while (true) pause();
  }
}

void Nap() {
  PyThreadState* state = PyEval_SaveThread();
  usleep(kForkPollUs);
  TakeLock(state);
}

void EnterLibrary() {
  while (forks_waiting > 0 && paused_calls == 0) Nap();
  ++threads_in_library;
  this_thread = {.saved = PyEval_SaveThread()};
}

void LeaveLibrary() {
  TakeLock(std::exchange(this_thread.saved, nullptr));
  --threads_in_library;
}

class WithInterpreter {
 public:
  WithInterpreter() { LeaveLibrary(); }
  WithInterpreter(const WithInterpreter&) = delete;
  WithInterpreter& operator=(const WithInterpreter&) = delete;
  ~WithInterpreter() { EnterLibrary(); }
};

// Whether a signal's handler has raised an exception, which then waits for Check().
bool SignalRaised() {
  ThreadState& thread = this_thread;
  if (thread.saved == nullptr || thread.is_interrupted) return thread.saved != nullptr;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (now < thread.next_signal_check_ms) return false;
  bool raised = false;
  if (thread.next_signal_check_ms != 0) {  // A short call never takes the lock.
    // The call still counts, since it may hold mutexes that a fork must not copy.
    TakeLock(thread.saved);
    thread.saved = nullptr;
    ++paused_calls;
    raised = PyErr_CheckSignals() != 0;
    --paused_calls;
    thread.saved = PyEval_SaveThread();
  }
  thread.next_signal_check_ms = now + kSignalIntervalMs;
  return thread.is_interrupted = raised;
}

}  // namespace

void Check(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  // Names from a model's file need not be UTF-8.
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(status.message().data(), std::ssize(status.message()), "replace"));
  PyErr_SetObject(error_type, message.ptr());
  throw nb::python_error();
}

Values Checked(Values values) {
  Context& context = *Context::Current();
  const absl::Status status = context.status();
  if (!status.ok()) context.Settle({});
  Check(status.ok() ? internal::FirstFailure(values) : status);
  return values;
}

WithoutInterpreter::WithoutInterpreter() { EnterLibrary(); }
WithoutInterpreter::~WithoutInterpreter() { LeaveLibrary(); }

Function Callback(nb::handle function) {
  return [function](const Values& arguments) {
    const WithInterpreter locked;
    const SharedCopies sharing;
    return ToAllOwned(function(WrapAll(Checked(arguments))));
  };
}

void BindInterpreter(nb::module_& module) {
  error_type = PyErr_NewExceptionWithDoc("tracefuse.Error",
                                         "A model, an op or a call was refused, or failed.",
                                         PyExc_ValueError, nullptr);
  module.attr("Error") = nb::handle(error_type);
  SetInterruptTest(SignalRaised);

  // A child would inherit the mutexes that another thread holds, and never get them back.
  const auto wait_for_calls = [] {
    ++forks_waiting;
    while (threads_in_library > paused_calls) Nap();
  };
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(wait_for_calls),
      nb::arg("after_in_parent") = nb::cpp_function([] { --forks_waiting; }),
      nb::arg("after_in_child") = nb::cpp_function([] { forks_waiting = 0; }));
}

}  // namespace tracefuse::python

NB_MODULE(_core, module) {
  using namespace tracefuse::python;
  tracefuse::internal::EnableEagerByDefault();
  nb::set_leak_warnings(false);  // The package's classes live as long as the process.
  module.attr("__version__") = TRACEFUSE_VERSION;
  BindInterpreter(module);
  BindArrays(module);
  BindFunctions(module);
  BindDerivatives(module);
  BindDispatcher(module);
  BindGpuArrays(module);
  BindParallel(module);
}
