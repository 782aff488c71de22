// Connects the source's state machine to sessions, devices and time.
#ifndef KVFERRY_AGENT_SESSION_OFFER_DRIVER_H_
#define KVFERRY_AGENT_SESSION_OFFER_DRIVER_H_

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/core/source.h"
#include "agent/session/source_session.h"

namespace kvferry::session {

// For the executor's thread. Destroy it only when no offer is left.
class OfferDriver final : private core::Source::Effects,
                          private Executor::Poller {
 public:
  OfferDriver(Environment& environment, core::OfferNames& names);
  ~OfferDriver() override;

  void Accept(std::unique_ptr<transport::Channel> channel);

  void AddPool(data::LocalPool pool);
  // Revokes its offers.
  void RemovePool(uint32_t pool);
  void AddOffer(core::OfferSpec spec, std::function<void(core::OfferNews)> news,
                std::function<void(OfferEnd)> ended);

  // For a change, whose consequences are seen to afterwards.
  core::Source& source();
  const core::Source& state() const { return source_; }

  // Brings the figures of what is held up to date.
  void Count();

  struct Puller {
    std::optional<Ip> ip;
    std::optional<Transport> transport;
    const core::Source::Plans* plans;  // Null until it has greeted.
  };
  std::vector<Puller> Pullers() const;

 private:
  void Reply(core::PeerId peer, v1::Reply reply) override;
  bool Writable(core::PeerId peer) override;
  bool Send(const core::OutgoingChunk& chunk) override;
  void SendTable(const core::OutgoingChunk& chunk,
                 std::span<const int32_t> entries) override;
  void OnNews(uint64_t serial, core::OfferNews news) override {
    offers_.at(serial).news(news);
  }
  void OnFinal(uint64_t serial, OfferEnd end) override;
  bool MayMap(core::PeerId peer, const core::Pool& pool) override {
    return sessions_.at(peer)->MayMap(pool);
  }
  bool AddWays(core::PeerId peer, const core::Pool& pool, const v1::Open& open,
               bool mapped, v1::Grant& grant) override;
  core::Outlet* OutletFor(core::PeerId peer, const core::Pool& pool,
                          const v1::Fetch& fetch) override;
  void OnConfirmed(const v1::Confirm& confirm) override;
  bool Poll() override;
  bool Arm() override { return true; }

  // Counts the chunk as sent. Null if its peer has gone.
  transport::Link* LinkFor(const core::OutgoingChunk& chunk);

  struct Live {
    Time made;
    uint32_t pool;
    std::string label;
    std::function<void(core::OfferNews)> news;
    std::function<void(OfferEnd)> ended;
  };

  Environment& environment_;
  core::Source source_;
  Executor::Timer due_;
  core::PeerId last_peer_ = 0;
  std::map<core::PeerId, std::unique_ptr<SourceSession>> sessions_;
  absl::flat_hash_map<uint64_t, Live> offers_;  // By serial.
  absl::flat_hash_map<uint32_t, data::LocalPool> pools_;
  int64_t counted_plans_ = 0;
  std::array<int64_t, 3> counted_pools_ = {};
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_OFFER_DRIVER_H_
