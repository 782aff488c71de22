#include "python/binding/endings.h"

#include <nanobind/stl/vector.h>

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "python/binding/interpreter.h"

namespace kvferry::python {
namespace {

struct Endings {
  std::mutex mutex;
  std::condition_variable added;
  std::vector<uint64_t> ids;
};

// Never destroyed, since a daemon thread waits on it.
Endings*& Current() {
  static auto* endings = new Endings;
  return endings;
}

}  // namespace

void AnnounceEnd(uint64_t id) {
  Endings& endings = *Current();
  const std::lock_guard lock(endings.mutex);
  endings.ids.push_back(id);
  endings.added.notify_one();
}

void BindEndings(nb::module_& module) {
  module.def("next_ended", [] {
    return Blocking([] {
      Endings& endings = *Current();
      std::unique_lock lock(endings.mutex);
      endings.added.wait(lock, [&] { return !endings.ids.empty(); });
      return std::exchange(endings.ids, {});
    });
  });
  // In the child of a fork, a thread that is gone may hold the old mutex.
  module.def("forget_ended", [] { Current() = new Endings; });
}

}  // namespace kvferry::python
