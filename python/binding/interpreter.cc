#include "python/binding/interpreter.h"

#include <unistd.h>

#include <atomic>
#include <string>

namespace kvferry::python {
namespace {

struct QueuedOwner {
  PyObject* object;
  QueuedOwner* next = nullptr;
};

// A stack with no lock, since a fork could leave a lock held.
std::atomic<QueuedOwner*> queued_owners = nullptr;
std::atomic<bool> exiting = false;

void QueueOwner(QueuedOwner* owner) {
  QueuedOwner* head = queued_owners.load();
  do {
    owner->next = head;
  } while (!queued_owners.compare_exchange_weak(head, owner));
  if (head != nullptr || exiting) return;
  Py_AddPendingCall(
      [](void*) {
        DropQueuedOwners();
        return 0;
      },
      nullptr);
}

// An exiting interpreter ends a daemon thread with pthread_exit when it asks
// for the GIL, and unwinding through nanobind would crash the process. So the
// thread sleeps until the end, as all do from Python 3.14 on.
[[noreturn]] void SleepForever() {
  while (true) pause();
}

void TakeGil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    SleepForever();
  }
}

}  // namespace

void RaiseIfError(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  // A message can quote a peer, whose bytes need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      status.message().data(), status.message().size(), "backslashreplace"));
  if (!message.is_valid()) throw nb::python_error();
  const nb::object type = nb::module_::import_("kvferry._errors").attr("Error");
  const std::string code = absl::StatusCodeToString(status.code());
  PyErr_SetObject(type.ptr(), type(code.c_str(), message).ptr());
  throw nb::python_error();
}

WithoutGil::WithoutGil() : thread_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() { TakeGil(thread_); }

bool WithoutGil::Interrupted() {
  TakeGil(thread_);
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  return raised;
}

nb::capsule KeepAlive(std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  return {new Owner(std::move(owner)),
          [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

std::shared_ptr<const void> MakeOwner(nb::handle object) {
  return {new QueuedOwner{object.inc_ref().ptr()}, QueueOwner};
}

void DropQueuedOwners() {
  QueuedOwner* next = queued_owners.exchange(nullptr);
  while (next != nullptr) {
    const std::unique_ptr<QueuedOwner> owner(next);
    next = owner->next;
    Py_DECREF(owner->object);
  }
}

void SurviveDaemonThreads() {
  // pthread_exit's is the one exception that has no exception_ptr.
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    if (error == nullptr) SleepForever();
    std::rethrow_exception(error);
  });
}

void PrepareForExit() {
  exiting = true;
  DropQueuedOwners();
}

}  // namespace kvferry::python
