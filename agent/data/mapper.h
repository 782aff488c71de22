// Maps other processes' memory. The simulation has a mapper of its own.
#ifndef KVFERRY_AGENT_DATA_MAPPER_H_
#define KVFERRY_AGENT_DATA_MAPPER_H_

#include <functional>
#include <memory>

#include <mutex>
#include "absl/status/statusor.h"
#include "agent/base/background.h"
#include "agent/base/executor.h"
#include "agent/memory/mapping.h"

namespace kvferry::data {

class Mapper {
 public:
  using Mapped = std::function<void(absl::StatusOr<memory::MappingPtr>)>;

  virtual ~Mapper() = default;

  // As memory::MapMemory. `mapped` runs on the executor, perhaps before this
  // returns. `kept` is dropped there once the memory is unmapped again.
  virtual void Map(memory::Footprint footprint, const v1::Memory& memory,
                   int ordinal, std::shared_ptr<void> kept, Mapped mapped) = 0;
};

// Mapping and unmapping a GPU's memory may wait for the whole GPU, so they run
// on a thread of their own.
class SystemMapper final : public Mapper {
 public:
  explicit SystemMapper(Executor& executor)
      : thread_(std::make_shared<Thread>(executor)) {}

  void Map(memory::Footprint footprint, const v1::Memory& memory, int ordinal,
           std::shared_ptr<void> kept, Mapped mapped) override;
  // Blocks until what was dropped is unmapped.
  void Stop();

 private:
  // A borrow's mapping may outlive the agent.
  struct Thread {
    explicit Thread(Executor& executor) : executor(&executor) {}
    void Post(Executor::Task task);

    std::mutex mutex;
    Executor* executor;  // Null once it has stopped.
    Background background{"kvferry-map"};
  };

  const std::shared_ptr<Thread> thread_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_MAPPER_H_
