// Arrays that arrive as DLPack capsules.
#ifndef KVFERRY_PYTHON_BINDING_DLPACK_H_
#define KVFERRY_PYTHON_BINDING_DLPACK_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "python/binding/interpreter.h"

namespace kvferry::python {

using AnyArray = nb::ndarray<nb::ro>;

bool IsOnHost(const AnyArray& array);

void BindDlpack(nb::module_& module);

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_DLPACK_H_
