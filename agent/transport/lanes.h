// Further connections beside a link, which carry only large tasks. Data threads
// own them, and pack, digest and encrypt on them. docs/protocol.md has the
// format.
#ifndef KVFERRY_AGENT_TRANSPORT_LANES_H_
#define KVFERRY_AGENT_TRANSPORT_LANES_H_

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "agent/base/address.h"

namespace kvferry::transport {

// A message is a head and a payload. A task is a message with no payload, the
// messages of its pieces, and then a head of zeros.
struct LaneHead {
  static constexpr size_t kMaxPayload = 256 << 10;

  std::array<std::byte, 60> content = {};
  uint32_t payload = 0;
};

// Both are used, and destroyed, on any one thread at a time.
class Producer {
 public:
  virtual ~Producer() = default;
  // The next head with its payload, or nothing at the end. It may use
  // `scratch`, which has room for the largest.
  virtual std::span<const std::byte> Next(std::byte* scratch) = 0;
};

class Consumer {
 public:
  virtual ~Consumer() = default;
  // Where the head and its payload should be put, which may be `scratch`.
  virtual std::byte* Room(const LaneHead& head, std::byte* scratch) = 0;
  virtual void Take(std::span<const std::byte> message) = 0;
  // The task has ended. One that is destroyed without this was cut off.
  virtual void End() = 0;
};

// One session's lanes, for the executor's thread. No handler runs once it is
// gone.
class Lanes {
 public:
  struct Handlers {
    // A lane that may have had bytes on their way has ended. So have all.
    std::function<void(const absl::Status&)> broken;
    // At the source: count() has risen.
    std::function<void()> joined;
    // At the puller: a task begins. Its lane waits for `then`, and skips the
    // task if that is given null.
    using Then = std::function<void(std::unique_ptr<Consumer>)>;
    std::function<void(const LaneHead&, Then then)> announced;
  };

  // Where a puller finds them.
  struct Address {
    Ip ip;
    kvferry::Address named;  // As in the ticket.
    uint64_t incarnation = 0;
    std::string secret;
    bool far = false;  // One connection's window would not fill the link.
  };

  virtual ~Lanes() = default;

  // These three are for the source.
  virtual std::string secret() const = 0;
  virtual int count() const = 0;
  // The next lane that is free takes it.
  virtual void Send(std::unique_ptr<Producer> task) = 0;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_LANES_H_
