#include "agent/data/mapper.h"

#include <thread>

#include "agent/base/status.h"
#include "agent/memory/sharing.h"

namespace kvferry::data {
void SystemMapper::Thread::Post(Executor::Task task) {
  const std::lock_guard lock(mutex);
  if (executor != nullptr) executor->Post(std::move(task));
}

void SystemMapper::Map(memory::Footprint footprint, const v1::Memory& memory,
                       int ordinal, std::shared_ptr<void> kept, Mapped mapped) {
  const bool host = footprint.kind == Location::Kind::kHost;
  auto map = [footprint = std::move(footprint), memory, ordinal,
              thread = thread_, kept = std::move(kept),
              loop = std::this_thread::get_id()](const Mapped& then) mutable {
    auto mapping = memory::MapMemory(footprint, memory, ordinal);
    const memory::Mapping* const pointer =
        mapping.ok() ? mapping->get() : nullptr;
    auto unmap = [mapping = mapping.value_or(nullptr), kept = std::move(kept),
                  &thread = *thread]() mutable {
      mapping.reset();
      thread.Post([dropped = std::move(kept)] {});
    };
    if (!mapping.ok()) {
      unmap();
      return then(mapping.status());
    }
    mapping = memory::MappingPtr(
        pointer, [unmap = std::move(unmap), thread, loop](const auto*) mutable {
          std::this_thread::get_id() == loop
              ? thread->background.Run(std::move(unmap))
              : unmap();
        });
    then(std::move(mapping));
  };
  // The host's pages are mapped as they are touched, so this takes no time.
  if (host) return map(mapped);
  thread_->background.Run([&thread = *thread_, map = std::move(map),
                           mapped = std::move(mapped)]() mutable {
    map([&](auto mapping) {
      thread.Post([mapped = std::move(mapped), mapping = std::move(mapping)] {
        mapped(mapping);
      });
    });
  });
}

void SystemMapper::Stop() {
  thread_->background.Stop();
  const std::lock_guard lock(thread_->mutex);
  thread_->executor = nullptr;
}

}  // namespace kvferry::data
