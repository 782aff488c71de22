// A pool's memory, registered with the NICs.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_NIC_REGISTRATION_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_NIC_REGISTRATION_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <functional>
#include "absl/status/statusor.h"

struct ucp_mem;

namespace kvferry::transport {

class UcxContext;

// What lets a peer read one span of memory.
struct SpanKey {
  // The memory domains that registered it, as bits. UCX packs these first.
  uint64_t domains() const;

  uint64_t address = 0;
  std::string packed;
};

// Whether each of these memory domains has registered every span.
bool RegisteredWith(uint64_t domains, const std::vector<SpanKey>& keys);

// Calls its argument with the CUDA context that GPU memory needs. Empty for
// host memory.
using InContext = std::function<void(const std::function<void()>&)>;

// Registered with one context, until it is destroyed.
struct Registered {
  Registered() = default;
  Registered(const Registered&) = delete;
  ~Registered();

  std::shared_ptr<UcxContext> context;
  InContext gpu;
  std::vector<ucp_mem*> handles;  // One for each span, as are the keys.
  std::vector<SpanKey> keys;
};

// Fails where the limit on locked memory leaves no room for one more worker.
// UCX would not fail to make that worker, but try for ever.
absl::Status CheckRoomForWorker(const std::shared_ptr<UcxContext>& context);

// Registers a pool when a link first has a use for that. It takes seconds for a
// large one, so it runs on a thread of its own.
class NicRegistration : public std::enable_shared_from_this<NicRegistration> {
 public:
  // Stands for a peer that may be reading, until it is dropped.
  using Reader = std::shared_ptr<const void>;

  // `otherwise` starts the warning of a failure.
  NicRegistration(std::string otherwise,
                  std::vector<std::span<std::byte>> spans, InContext gpu)
      : otherwise_(std::move(otherwise)),
        spans_(std::move(spans)),
        gpu_(std::move(gpu)) {}
  ~NicRegistration() { Close(); }

  // For the loop's thread. Null until the registration has ended. The first
  // failure is logged as a warning.
  absl::StatusOr<const Registered*> For(
      const std::shared_ptr<UcxContext>& context);

  // For the loop's thread.
  Reader AddReader();

  // Blocks until nothing is registered. Call it, on any thread, once the pool
  // has no offer and no pull left. A get of memory that is no longer registered
  // breaks its link, so it first gives the readers a few seconds to go.
  void Close();

 private:
  struct Attempt {
    std::thread thread;
    std::atomic<bool> ended = false;
    absl::StatusOr<std::unique_ptr<Registered>> result;
  };

  const std::string otherwise_;
  const std::vector<std::span<std::byte>> spans_;
  const InContext gpu_;
  std::atomic<bool> warned_ = false;
  std::map<std::shared_ptr<UcxContext>, Attempt> attempts_;

  std::mutex mutex_;  // Guards the members of this group.
  std::condition_variable reader_left_;
  int readers_ = 0;
  std::thread::id loop_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_NIC_REGISTRATION_H_
