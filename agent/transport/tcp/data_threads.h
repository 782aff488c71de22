// An agent's data threads, and the lanes that they own.
#ifndef KVFERRY_AGENT_TRANSPORT_TCP_DATA_THREADS_H_
#define KVFERRY_AGENT_TRANSPORT_TCP_DATA_THREADS_H_

#include <deque>
#include <map>

#include "agent/transport/tcp/lane.h"

namespace kvferry::transport {

// For the loop's thread. The threads start with the first lanes.
class DataThreads {
 public:
  DataThreads(Loop& loop, telemetry::Counters& counters)
      : loop_(loop), counters_(counters) {}
  DataThreads(const DataThreads&) = delete;
  ~DataThreads();

  // As in Network.
  std::shared_ptr<Lanes> Accept(bool encrypted, uint64_t incarnation,
                                Lanes::Handlers handlers);
  std::shared_ptr<Lanes> Dial(const std::shared_ptr<ssl_ctx_st>& tls,
                              const Lanes::Address& address,
                              Lanes::Handlers handlers);

  // After an Accept that gave lanes: a connection to the control port that
  // starts as one does. `admitted` runs on a data thread, once it has shown a
  // secret.
  void Adopt(File socket, std::shared_ptr<ssl_ctx_st> tls,
             std::function<void()> admitted);

 private:
  class Group;

  bool Start();
  Lane::Thread& NextThread() { return threads_[next_++ % threads_.size()]; }

  Loop& loop_;
  telemetry::Counters& counters_;
  std::deque<Lane::Thread> threads_;
  size_t next_ = 0;
  uint64_t incarnation_ = 0;
  std::mutex mutex_;
  // By a digest of the secret, so that the time of a search tells nothing.
  std::map<std::string, std::weak_ptr<LaneGroup>> groups_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_TCP_DATA_THREADS_H_
