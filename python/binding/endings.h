// Tells one Python thread which offers and transfers have ended.
#ifndef KVFERRY_PYTHON_BINDING_ENDINGS_H_
#define KVFERRY_PYTHON_BINDING_ENDINGS_H_

#include <nanobind/nanobind.h>

#include <cstdint>

namespace kvferry::python {

// Adds to what next_ended returns. It never waits for the GIL.
void AnnounceEnd(uint64_t id);

void BindEndings(nanobind::module_& module);

}  // namespace kvferry::python

#endif  // KVFERRY_PYTHON_BINDING_ENDINGS_H_
