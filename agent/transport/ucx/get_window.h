// Bounds the one-sided reads under way on one link.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_GET_WINDOW_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_GET_WINDOW_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "absl/status/status.h"

namespace kvferry::transport {

// Bytes in a row, both at the peer and here.
struct Get {
  uint64_t from = 0;
  std::byte* to = nullptr;
  size_t bytes = 0;
  // The registered spans that they lie in.
  int from_span = 0;
  int to_span = 0;
};

// Batches take turns, one get at a time. Not thread-safe, and does no I/O.
// Destroy it only when it is not busy.
class GetWindow {
 public:
  // Stands for a get that has started.
  class Posted;

  struct Batch {
    std::vector<Get> gets;
    // Starts a get. OnEnded must follow once it writes no more, which may be
    // before this returns.
    std::function<void(const Get&, Posted*)> post;
    // Once this is false, the gets that have not started are dropped.
    std::function<bool()> wanted;
    // Called once, when no get of the batch is under way and none will be. It
    // is OK only if all succeeded. It must not call the window.
    std::function<void(const absl::Status&)> done;
  };

  explicit GetWindow(int size) : size_(size) {}
  GetWindow(const GetWindow&) = delete;

  void Add(Batch batch);
  // A failure fails the window.
  static void OnEnded(Posted* get, const absl::Status& status);
  // Starts no get again. Those under way are still waited for.
  void Fail(const absl::Status& why);

  bool busy() const { return under_way_ > 0; }
  uint64_t ended() const { return ended_; }  // Gets, since the start.

 private:
  void Pump();

  const int size_;
  std::deque<Posted*> turns_;
  int under_way_ = 0;
  uint64_t ended_ = 0;
  bool pumping_ = false;
  absl::Status failed_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_GET_WINDOW_H_
