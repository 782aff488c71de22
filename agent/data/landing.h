// The puller's half of staging over rdma: its NIC reads the source's slots into
// slots of its own. So a read that is stuck holds none of the engine's pages.
#ifndef KVFERRY_AGENT_DATA_LANDING_H_
#define KVFERRY_AGENT_DATA_LANDING_H_

#include <deque>

#include "agent/data/pool_reader.h"
#include "agent/data/slots.h"
#include "agent/transport/ucx/getter.h"

namespace kvferry::data {

// For one session and one pair of lists, on the executor's thread.
class Landing : public std::enable_shared_from_this<Landing> {
 public:
  // The source's slots start at `address`. `own` are registered for the getter.
  Landing(std::shared_ptr<transport::Getter> getter,
          std::shared_ptr<const transport::Getter::Keys> keys, uint64_t address,
          std::shared_ptr<Slots> own)
      : getter_(std::move(getter)),
        keys_(std::move(keys)),
        address_(address),
        own_(std::move(own)) {}

  std::unique_ptr<SlotReader> NewReader();

 private:
  class Reader;

  struct Chunk {
    size_t offset;
    size_t bytes;
    SlotReader::Lease lease;
    SlotReader::Landed landed;
    std::weak_ptr<const void> reader;
  };

  void Pump();
  void Start(Chunk chunk);

  const std::shared_ptr<transport::Getter> getter_;
  const std::shared_ptr<const transport::Getter::Keys> keys_;
  const uint64_t address_;
  const std::shared_ptr<Slots> own_;
  const std::shared_ptr<Slots::Holder> holder_ =
      std::make_shared<Slots::Holder>();
  std::deque<Chunk> waiting_;  // The source has put them in order.
  bool awaits_slot_ = false;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_LANDING_H_
