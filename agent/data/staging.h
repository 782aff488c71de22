// The slots that an agent has for one device.
#ifndef KVFERRY_AGENT_DATA_STAGING_H_
#define KVFERRY_AGENT_DATA_STAGING_H_

#include <array>
#include <mutex>

#include "agent/base/background.h"
#include "agent/data/slots.h"
#include "agent/telemetry/counters.h"

namespace kvferry::data {

// Nothing is registered until a link asks.
std::shared_ptr<transport::NicRegistration> RegistrationFor(
    std::string otherwise, std::vector<std::span<std::byte>> spans,
    const Location& location);

class Staging {
 public:
  // Pinned memory serves a GPU whose own the NICs cannot reach.
  enum Home { kOwn, kPinned };
  using Allocate = std::function<absl::StatusOr<memory::Buffer>(Home)>;

  // `number` tells it from the agent's others. The host's slots are allocated
  // when a peer first asks, and a GPU's by Reserve.
  Staging(Executor& executor, telemetry::Counters& counters, uint32_t number,
          bool host, size_t slot_bytes, Allocate allocate)
      : executor_(executor),
        counters_(counters),
        number_(number),
        host_(host),
        slot_bytes_(slot_bytes),
        allocate_(std::move(allocate)) {}

  // Thread-safe, and safe to repeat. Allocating may wait for the whole GPU. A
  // failure is logged, and pages then stream.
  void Reserve(Home home);

  // These three are for the executor's thread, and give null while there are
  // none.
  std::shared_ptr<Slots> Mappable();
  // A GPU's, which the first call begins to allocate.
  std::shared_ptr<Slots> Pinned();
  // Registered with the NICs that have these memory domains.
  std::shared_ptr<Slots> ForNics(
      const std::shared_ptr<transport::UcxContext>& context, uint64_t domains);

  // Thread-safe. Null unless they have been allocated.
  std::shared_ptr<Slots> Find(Home home) const;

  // In this order. The first waits for gets that still land here, so the
  // executor must be running, and the second needs it to have stopped.
  void Deregister();
  void Close();

 private:
  Executor& executor_;
  telemetry::Counters& counters_;
  const uint32_t number_;
  const bool host_;
  const size_t slot_bytes_;
  const Allocate allocate_;
  Time next_try_;  // For the host's.
  bool pinning_ = false;
  std::mutex reserving_;
  mutable std::mutex mutex_;  // Guards the members of this group.
  std::array<std::shared_ptr<Slots>, 2> slots_;
  std::array<std::optional<telemetry::Held>, 2> counted_;
  Background background_{"kvferry-pin"};
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_STAGING_H_
