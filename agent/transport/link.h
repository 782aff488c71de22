// A connection that carries frames and chunks between two agents.
#ifndef KVFERRY_AGENT_TRANSPORT_LINK_H_
#define KVFERRY_AGENT_TRANSPORT_LINK_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <functional>
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kvferry::transport {

inline constexpr size_t kMaxFrameBytes = 32 << 20;
// A peer that leaves this much unread loses its link.
inline constexpr size_t kMaxQueuedBytes = 2 * kMaxFrameBytes;

// The two ends of a link.
enum class Side { kSource, kPuller };

// For the loop's thread only. A link never touches a pool: chunks are packed
// into its own buffers and unpacked from them, so that closing it needs no
// proof that a remote operation has stopped. It may reorder, and loses nothing
// unless it breaks.
class Link {
 public:
  // The bytes are valid during the call, which must not destroy the link.
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void OnFrame(std::string_view frame) = 0;
    virtual void OnChunk(std::span<const std::byte> chunk) = 0;
    virtual void OnBroken(const absl::Status& why) = 0;
    // Writable may have become true.
    virtual void OnWritable() = 0;
  };

  // What suits this link.
  struct Flow {
    int64_t chunk_bytes = 0;  // Header included.
    int64_t window = 0;       // Chunks sent and not yet consumed.
    // Whether chunks are written straight into the receiver's memory. Its core
    // still caches those lines, so stores that bypass the cache are twice as
    // fast.
    bool in_receivers_memory = false;
  };

  using Fill = absl::FunctionRef<void(std::byte*)>;

  // Drops what is unsent. The receiver is not called again.
  virtual ~Link() = default;

  virtual Flow flow() const = 0;

  // None of these blocks or calls the receiver.
  virtual void SendFrame(std::string frame) = 0;
  // Whether a chunk would leave now, while it is still in the cache.
  virtual bool Writable() const = 0;
  // Calls `fill` at most once, before returning, to write the chunk.
  virtual void SendChunk(size_t bytes, Fill fill) = 0;
};

// Which NICs one end of an rdma link should use.
struct NicChoice {
  // The tries, in order.
  enum Turn { kNearest, kSameRails, kOthers, kTurns };

  int place = 0;  // Stands for a GPU of this agent.
  int turn = kNearest;
  std::string rails;  // At the source: the puller's NICs.
};

// What the two ends of a link tell each other over the control connection.
struct Endpoint {
  std::string address;
  std::string secret;  // Only a peer that shows it is heard.
  uint32_t segment_bytes = 0;
  std::string nics;  // Of rdma, as in "mlx5_0:1,mlx5_1:1".

  // Of shm. See AttachGuard.
  struct Guard {
    int pid = 0;
    int fd = 0;
    std::string name;
  };
  std::optional<Guard> guard;
};

// A link beside the control connection. Each end opens one, and connects it to
// the other's endpoint.
class DataLink : public Link {
 public:
  virtual const Endpoint& local() const = 0;

  // Once. Nothing is sent before `done`, which may run before this returns, and
  // never once the link is gone.
  virtual void Join(const Endpoint& remote,
                    const std::function<void(const absl::Status&)>& done) {
    done(Connect(remote));
  }

 protected:
  // May be slow.
  virtual absl::Status Connect(const Endpoint& remote) = 0;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_LINK_H_
