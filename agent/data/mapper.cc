#include "agent/data/mapper.h"

#include <thread>

#include "agent/base/status.h"
#include "agent/memory/sharing.h"

namespace kvferry::data {
void SystemMapper::Map(std::shared_ptr<const plan::Geometry> geometry,
                       const v1::Memory& memory, int ordinal, Mapped mapped) {
  const bool host = geometry->memory == Location::Kind::kHost;
  auto map = [geometry = std::move(geometry), memory, ordinal,
              background = background_, loop = std::this_thread::get_id()]()
      -> absl::StatusOr<memory::MappingPtr> {
    KVFERRY_ASSIGN_OR_RETURN(auto mapping,
                             memory::MapMemory(*geometry, memory, ordinal));
    const memory::Mapping* const pointer = mapping.get();
    return memory::MappingPtr(pointer, [mapping = std::move(mapping),
                                        background, loop](const auto*) mutable {
      if (std::this_thread::get_id() != loop) return mapping.reset();
      background->Run([garbage = std::move(mapping)] {});
    });
  };
  // The host's pages are mapped as they are touched, so this takes no time.
  if (host) return mapped(map());
  background_->Run([&executor = executor_, map = std::move(map),
                    mapped = std::move(mapped)] {
    executor.Post([mapped, mapping = map()] { mapped(mapping); });
  });
}

}  // namespace kvferry::data
