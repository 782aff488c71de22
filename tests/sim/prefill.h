// A prefill rank: the real Source, OfferBook and Ledger, around a fake engine.
#ifndef KVFERRY_TESTS_SIM_PREFILL_H_
#define KVFERRY_TESTS_SIM_PREFILL_H_

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "agent/core/source.h"
#include "tests/sim/engine.h"

namespace kvferry::sim {

class Prefill final : public Engine, private core::Source::Effects {
 public:
  using Sink = std::function<void(v1::Frame)>;

  Prefill(Schedule& schedule, test::PoolShape shape, uint32_t id);

  core::Ticket TicketFor(const Request& request) const;
  // Also schedules its layers, and any fault.
  void Offer(const Request& request, const core::Ticket& ticket);
  void ClosePool();

  core::PeerId Accept(Sink sink);
  void Hangup(core::PeerId peer);
  void OnRequest(core::PeerId peer, const v1::Request& request);

  // Call it once no event is left.
  void CheckEnd();

 private:
  struct Peer {
    Sink sink;
    int64_t unpaid = 0;  // Chunks sent, less the highest credit.
    uint64_t credit = 0;
    int64_t window = 0;
  };
  // What the oracle knows of a ticket, made or not.
  struct Promise {
    core::Ticket ticket;
    std::vector<int32_t> table;
    bool made = false;
    Duration lease{};
    Time deadline;
    std::set<int> released;
    bool released_by_all = false;
    bool revoked = false;
    int packs = 0;  // On the device.
    std::optional<OfferEnd> end;
  };

  void Compute(const Request& request, const Promise& promise, int layer);
  void Note(const v1::Request& request);
  void Expire(Promise& promise);
  // Follows every event, as the agent's loop does.
  void Poll();

  void Reply(core::PeerId peer, v1::Reply reply) override;
  bool Writable(core::PeerId peer) override;
  bool Send(const core::Parcel& parcel) override;
  void OnFinal(uint64_t serial, OfferEnd end) override;

  core::Ledger ledger_;
  core::Source source_;
  const bool on_device_;
  bool closed_ = false;
  core::PeerId last_peer_ = 0;
  std::optional<Time> timer_;
  std::map<core::PeerId, Peer> peers_;
  std::map<core::Key, Promise> promises_;
  std::map<uint64_t, Promise*> by_serial_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_PREFILL_H_
