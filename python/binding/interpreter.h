// How the binding lives with the interpreter: errors, the GIL and references.
#ifndef KVFERRY_PYTHON_BINDING_INTERPRETER_H_
#define KVFERRY_PYTHON_BINDING_INTERPRETER_H_

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace kvferry::python {

namespace nb = nanobind;

// Raises kvferry.Error unless the status is OK. An exception that a signal
// handler left goes first. Needs the GIL.
void RaiseIfError(const absl::Status& status);

template <typename T>
T ValueOrRaise(absl::StatusOr<T> result) {
  RaiseIfError(result.status());
  return *std::move(result);
}

// Releases the GIL for its lifetime. Unlike nanobind's guard, it is safe on a
// daemon thread while the interpreter exits.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Runs Python's signal handlers. True once one has raised, as Ctrl-C does;
  // RaiseIfError then passes the exception on.
  bool Interrupted();

 private:
  PyThreadState* thread_;
};

template <typename Call>
auto Blocking(Call call) {
  const WithoutGil unlocked;
  return call();
}

// A Python object that holds `owner`.
nb::capsule KeepAlive(std::shared_ptr<const void> owner);

// Keeps `object` alive. The last copy may be dropped on any thread, and never
// waits for the GIL: the reference is queued, for the main thread or for the
// next DropQueuedOwners.
std::shared_ptr<const void> MakeOwner(nb::handle object);

// Needs the GIL.
void DropQueuedOwners();

// Makes it safe for the interpreter to exit while a daemon thread runs Python
// code from inside this module. Call it after other translators are registered.
void SurviveDaemonThreads();

// Says that the interpreter is about to go, so that no thread calls on it.
void PrepareForExit();

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_INTERPRETER_H_
