// libhurray for kvferry.hurray.
#ifndef KVFERRY_PYTHON_BINDING_TENSORS_H_
#define KVFERRY_PYTHON_BINDING_TENSORS_H_

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/status/statusor.h"
#include "hurray/buffer.h"

namespace kvferry::python {

// Like RaiseIfError, with the subclasses of kvferry.Error that kvferry.hurray
// has.
void CheckHurray(const absl::Status& status);

template <typename T>
T HurrayValue(absl::StatusOr<T> result) {
  CheckHurray(result.status());
  return *std::move(result);
}

// Shares anything that has the buffer protocol.
hurray::Buffer ToBuffer(nanobind::handle exporter);

// A memoryview that keeps the buffer alive.
nanobind::object AsMemoryView(const hurray::Buffer& buffer);

// Adds Descriptor, Tensor, and the tables of types and devices.
void BindTensors(nanobind::module_& module);

// Adds the readers and writers of streams and files.
void BindTensorFiles(nanobind::module_& module);

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_TENSORS_H_
