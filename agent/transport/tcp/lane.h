// One connection of a group of lanes, on its data thread.
#ifndef KVFERRY_AGENT_TRANSPORT_TCP_LANE_H_
#define KVFERRY_AGENT_TRANSPORT_TCP_LANE_H_

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include <map>
#include "agent/base/loop.h"
#include "agent/transport/lanes.h"
#include "agent/transport/staging.h"
#include "agent/transport/tcp/socket.h"

namespace kvferry::transport {

// A lane starts with these bytes and then 'P' or 'T', for plain text or TLS.
inline constexpr std::string_view kLaneMagic = "KVFLANE";
using LaneSecret = std::array<char, 16>;

class Lane;

// What a session's lanes share. Thread-safe.
struct LaneGroup {
  // On the agent's loop, unless the group has been dropped by then.
  void Tell(std::function<void(const Lanes::Handlers&)> event) const;

  Loop& loop;
  std::weak_ptr<const Lanes::Handlers> handlers;
  bool encrypted = false;
  std::mutex mutex;  // Guards the members below.
  bool closed = false;
  std::vector<std::weak_ptr<Lane>> lanes;
  std::deque<std::unique_ptr<Producer>> tasks;
  std::vector<std::weak_ptr<Lane>> idle;
};

// Its thread keeps it until it ends.
class Lane : public std::enable_shared_from_this<Lane>, private Loop::Poller {
 public:
  struct Thread {
    std::unique_ptr<Loop> loop;
    std::map<Lane*, std::shared_ptr<Lane>> lanes;
    std::optional<Executor::Bulk> bulk;
  };

  Lane(Thread& thread, telemetry::Counters& counters, File socket)
      : thread_(thread), counters_(counters), socket_(std::move(socket)) {}

  // These two are for any thread.
  void Start();
  // Runs `task` on its thread unless it has ended, and then goes on.
  void Post(std::function<void()> task = [] {});

  void End();

 protected:
  // Goes on as far as it can, or for one piece. False if it has to wait.
  virtual bool Step() = 0;
  // Whether it waits for its socket, and not for a Post.
  virtual bool listens() const { return true; }

  // Allocates the scratch buffer, or fails the lane.
  bool Prepare();
  std::byte* scratch() const { return scratch_->data(); }
  void Fail(const absl::Status& why) { failed_.Update(why); }

  template <typename T>
  bool Write(const T& value) {
    return Finished(socket_->Write(std::as_bytes(std::span(value)), moved_));
  }
  template <typename T>
  bool Read(T&& into) {
    return Finished(
        socket_->Read(std::as_writable_bytes(std::span(into)), moved_));
  }

  Socket& socket() { return *socket_; }

  // Set once the other end may count on this lane.
  std::shared_ptr<LaneGroup> group_;

 private:
  bool Finished(bool whole) {
    if (whole) moved_ = 0;
    return whole;
  }
  bool Poll() override;
  bool Arm() override;

  Thread& thread_;
  telemetry::Counters& counters_;
  std::optional<Socket> socket_;
  std::unique_ptr<Staging> scratch_;
  size_t moved_ = 0;
  std::optional<bool> watching_writes_;
  absl::Status failed_;
};

// The source's end. `find` gives the group that has this secret, if there is
// one.
struct LaneEntry {
  std::shared_ptr<ssl_ctx_st> tls;
  uint64_t incarnation = 0;
  std::function<std::shared_ptr<LaneGroup>(const LaneSecret&)> find;
};
std::shared_ptr<Lane> SendingLane(Lane::Thread& thread,
                                  telemetry::Counters& counters, File socket,
                                  LaneEntry entry);

// The puller's end, on a socket that is connecting. `tls` is null for plain
// text.
std::shared_ptr<Lane> ReceivingLane(Lane::Thread& thread,
                                    telemetry::Counters& counters, File socket,
                                    std::shared_ptr<LaneGroup> group,
                                    const Lanes::Address& address,
                                    std::shared_ptr<ssl_ctx_st> tls);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_TCP_LANE_H_
