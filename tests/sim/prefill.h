// A prefill rank: it makes offers, and judges how they end.
#ifndef KVFERRY_TESTS_SIM_PREFILL_H_
#define KVFERRY_TESTS_SIM_PREFILL_H_

#include <deque>

#include "tests/sim/engine.h"

namespace kvferry::sim {

class Prefill final : public Engine {
 public:
  using Engine::Engine;

  core::Ticket TicketFor(const Request& request) const;
  // Also schedules its layers, and any fault.
  void Offer(const Request& request, const core::Ticket& ticket);

  // Once no event is left, and before its pool closes.
  void CheckIdle();

 private:
  // What the oracle knows of an offer.
  struct Promise {
    const Request& request;
    core::Key key;
    uint64_t serial;
    int first_token;
    int tokens;
    std::vector<int32_t> table;
    Time deadline;
    bool grows = false;
    bool revoked = false;
    bool ended = false;
  };

  bool packs_late() const { return !spec_.on_host || spec_.slots > 0; }
  // Writes these tokens, and these layers of all, and says what is ready.
  core::Growth Compute(const Promise& promise, int tokens, int layers);
  void OnNews(const Promise& promise, core::OfferNews news);
  void Revoke(Promise& promise);
  void OnFinal(Promise& promise, OfferEnd end);

  std::deque<Promise> promises_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_PREFILL_H_
