// Arrays between Python and the agent: pools' views, block tables and memory.
#ifndef KVFERRY_PYTHON_BINDING_ARRAYS_H_
#define KVFERRY_PYTHON_BINDING_ARRAYS_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

namespace kvferry::python {

// Reads a list, a tuple or a one-axis host array of integers, or raises.
std::vector<int64_t> BlockTable(nanobind::handle pages);

// Adds Array, View, Part, allocate and element_type.
void BindArrays(nanobind::module_& module);

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_ARRAYS_H_
