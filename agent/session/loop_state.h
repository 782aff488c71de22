// All that belongs to an agent's loop.
#ifndef KVFERRY_AGENT_SESSION_LOOP_STATE_H_
#define KVFERRY_AGENT_SESSION_LOOP_STATE_H_

#include "agent/session/borrow_driver.h"
#include "agent/session/offer_driver.h"
#include "agent/session/pull_driver.h"

namespace kvferry::session {

struct LoopState {
  LoopState(Environment& environment, core::OfferNames& names)
      : offers(environment, names),
        peers(environment),
        requests(environment, peers),
        pulls(environment, peers, requests),
        borrows(environment, peers, requests) {}

  // Starts to end its offers and pulls, and has peers forget its plans.
  void ClosePool(uint32_t pool) {
    offers.RemovePool(pool);
    pulls.CancelPool(pool);
    peers.ForgetDestination(pool);
  }

  OfferDriver offers;
  Peers peers;
  RetriedRequests requests;
  PullDriver pulls;
  BorrowDriver borrows;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_LOOP_STATE_H_
