// Connects the source's state machine to sessions, devices and time.
#ifndef KVFERRY_AGENT_RUNTIME_SERVING_H_
#define KVFERRY_AGENT_RUNTIME_SERVING_H_

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/core/source.h"
#include "agent/runtime/downstream.h"

namespace kvferry::runtime {

// For the loop's thread. Destroy it only when no offer is left.
class Serving final : private core::Source::Effects, private Loop::Poller {
 public:
  explicit Serving(Context& context);
  ~Serving() override;

  void Accept(std::unique_ptr<control::Channel> channel);

  void AddOffer(core::OfferSpec spec, std::function<void(OfferEnd)> ended);

  // For a change, whose consequences are seen to afterwards.
  core::Source& source();

  // Brings the figures of what is held up to date.
  void Count();

  struct Puller {
    std::optional<Ip> ip;
    transport::Kind transport;
    const core::Source::Plans* plans;  // Null until it has greeted.
  };
  std::vector<Puller> Pullers() const;

 private:
  void Reply(core::PeerId peer, v1::Reply reply) override;
  bool Writable(core::PeerId peer) override;
  bool Send(const core::Parcel& parcel) override;
  void OnFinal(uint64_t serial, OfferEnd end) override;
  bool GrantOneSided(core::PeerId peer, const core::Pool& pool,
                     const v1::Open& open, v1::Grant& grant) override;
  void OnConfirmed(const v1::Confirm& confirm) override;
  bool Poll() override;
  bool Arm() override { return true; }

  void SendFromDevice(const core::Parcel& parcel);
  // `pack` writes the payload.
  void SendChunk(const core::Parcel& parcel, transport::Link::Fill pack);

  struct Live {
    Time made;
    uint32_t pool;
    std::function<void(OfferEnd)> ended;
  };

  Context& context_;
  core::Source source_;
  Loop::Timer leases_;
  core::PeerId last_peer_ = 0;
  std::map<core::PeerId, std::unique_ptr<Downstream>> sessions_;
  absl::flat_hash_map<uint64_t, Live> offers_;  // By serial.
  plan::Copies copies_;
  int64_t counted_plans_ = 0;
  std::array<int64_t, 3> counted_pools_ = {};
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_SERVING_H_
