// The queue between the threads that log, which never wait for the GIL, and
// kvferry._logs.
#ifndef KVFERRY_PYTHON_BINDING_LOGS_H_
#define KVFERRY_PYTHON_BINDING_LOGS_H_

#include <nanobind/nanobind.h>

namespace kvferry::python {

void BindLogs(nanobind::module_& module);

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_LOGS_H_
