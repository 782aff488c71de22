// Maps other processes' memory. The simulation has a mapper of its own.
#ifndef KVFERRY_AGENT_DATA_MAPPER_H_
#define KVFERRY_AGENT_DATA_MAPPER_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "agent/base/background.h"
#include "agent/base/executor.h"
#include "agent/memory/mapping.h"
#include "agent/plan/geometry.h"

namespace kvferry::data {

class Mapper {
 public:
  using Mapped = std::function<void(absl::StatusOr<memory::MappingPtr>)>;

  virtual ~Mapper() = default;

  // As memory::MapMemory. `mapped` runs on the executor, perhaps before this
  // returns.
  virtual void Map(std::shared_ptr<const plan::Geometry> geometry,
                   const v1::Memory& memory, int ordinal, Mapped mapped) = 0;
};

// Mapping and unmapping a GPU's memory may wait for the whole GPU, so they run
// on a thread of their own.
class SystemMapper final : public Mapper {
 public:
  explicit SystemMapper(Executor& executor) : executor_(executor) {}

  void Map(std::shared_ptr<const plan::Geometry> geometry,
           const v1::Memory& memory, int ordinal, Mapped mapped) override;

  // Blocks until what was dropped is unmapped.
  void Stop() { background_->Stop(); }

 private:
  Executor& executor_;
  // A borrow's mapping may outlive the agent.
  const std::shared_ptr<Background> background_ =
      std::make_shared<Background>("kvferry-map");
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_MAPPER_H_
