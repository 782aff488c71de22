// Accepts the control port's connections. gRPC's own listener ends for good at
// its first failed accept, and lets silent connections take every descriptor.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_ACCEPTOR_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_ACCEPTOR_H_

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "agent/base/clock.h"
#include "agent/base/listener.h"

namespace kvferry::transport {

// A connection is on probation until it has made a call. There are only so
// many of those, and each for only so long. Thread-safe.
class Acceptor {
 public:
  // All run on the acceptor's thread.
  struct Handlers {
    std::function<void(int fd)> connection;  // It has sent something.
    std::function<void(File, const Address&)>
        lane;                           // What it sent starts a lane.
    std::function<void()> each_second;  // May be empty.
  };

  Acceptor(Listener listener, Handlers handlers);
  ~Acceptor();

  // A call, or a lane's secret, has come from this address and port.
  void EndProbation(const Address& peer);

  // Why connections are left waiting just now. OK if they are not.
  absl::Status health() const;

 private:
  struct Newcomer {
    File socket;  // Once handed over, a second descriptor of it.
    Address peer;
    Time accepted;
    bool handed_over = false;
    bool over = false;
  };

  void Run();
  void Attend(Newcomer& newcomer, bool has_news, Time now) const;
  // False where the listener must rest for a moment.
  bool Accept(Time now);
  bool MakeRoom(Time now);

  const Listener listener_;
  const Handlers handlers_;
  const File wake_;
  std::atomic<bool> stopping_ = false;
  mutable std::mutex mutex_;
  std::list<Newcomer> newcomers_;  // Oldest first. Only Run adds and removes.
  absl::Status health_;
  std::thread thread_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_ACCEPTOR_H_
