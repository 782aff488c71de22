// The network between one decode rank and one prefill rank.
#ifndef KVFERRY_TESTS_SIM_CONNECTION_H_
#define KVFERRY_TESTS_SIM_CONNECTION_H_

#include <functional>

#include "tests/sim/prefill.h"

namespace kvferry::sim {

// In order and without loss, until the schedule says otherwise. After a break,
// the next request dials again.
class Connection {
 public:
  struct Handlers {
    std::function<void(const v1::Frame&)> frame;
    std::function<void()> lost;
    std::function<void(bool)> stalled;
  };

  Connection(Schedule& schedule, Prefill& prefill, Handlers handlers);

  const Prefill& prefill() const { return prefill_; }
  // Of the current session.
  core::PeerId peer() const { return peer_; }

  void Send(v1::Request request);
  // Gives credit for a chunk that came in the session of `peer`.
  void Consumed(core::PeerId peer);

 private:
  // `last` is when the previous frame in this direction arrives.
  void Carry(v1::Frame frame, Time& last,
             const std::function<void(const v1::Frame&)>& arrive);
  void Break();
  void Stall();

  Schedule& schedule_;
  Prefill& prefill_;
  const Handlers handlers_;
  core::PeerId peer_ = 0;  // Zero while there is no session.
  uint64_t consumed_ = 0;
  Time last_up_;
  Time last_down_;
  Time silent_until_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_CONNECTION_H_
