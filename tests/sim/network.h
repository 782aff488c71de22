// Hosts, and the connections between them.
#ifndef KVFERRY_TESTS_SIM_NETWORK_H_
#define KVFERRY_TESTS_SIM_NETWORK_H_

#include <map>
#include <memory>
#include <set>

#include "agent/data/mapper.h"
#include "agent/transport/network.h"
#include "tests/sim/thread.h"

namespace kvferry::sim {

class Node;

// One end of a link. It outlives the link, for what is still on its way.
struct Port {
  Node& node;
  transport::Link::Receiver* receiver = nullptr;  // Null once it has closed.
  std::weak_ptr<Port> other;
  // Of what this end sends: when the last arrives, and until when all is held.
  Time last_arrival;
  Time stalled_until;
  bool lost = false;   // It goes nowhere.
  bool reset = false;  // Sending breaks the link.
};

struct Fabric {
  Schedule& schedule;
  bool one_host = false;
  Duration handshake{};  // On top of the network's own delays.
  std::map<std::string, Node*> listeners;  // By host.
  // What can be mapped: pools by positive numbers, and slots by negative ones.
  std::map<int64_t, std::vector<std::byte*>> shared;
  int engines = 0;
  std::vector<std::weak_ptr<transport::Lanes>> lanes;  // A secret is an index.
  std::vector<std::weak_ptr<Port>> ports;  // An endpoint is an index.
};

// A process's place on the network.
class Node final : public transport::Network, public data::Mapper {
 public:
  struct Handlers {
    std::function<void(std::unique_ptr<transport::Channel>)> accept;
    std::function<void(std::span<const std::byte>)> sent;  // Each chunk.
    std::function<void()> close_pool;
  };

  Node(Fabric& fabric, Thread& thread, std::string host, Handlers handlers);

  Host host() const override;
  absl::StatusOr<std::unique_ptr<transport::Channel>> Dial(
      const Address& address) override;
  void OpenLink(Transport transport, transport::Side side, const Ip& peer,
                const transport::NicChoice& nics,
                const std::shared_ptr<transport::Link::Receiver>& receiver,
                Opened opened) override;
  void Map(memory::Footprint footprint, const v1::Memory& memory, int ordinal,
           std::shared_ptr<void> kept, Mapped mapped) override;

  std::shared_ptr<transport::Lanes> AcceptLanes(
      bool encrypted, uint64_t incarnation,
      transport::Lanes::Handlers handlers) override;
  std::shared_ptr<transport::Lanes> DialLanes(
      bool encrypted, const transport::Lanes::Address& address,
      transport::Lanes::Handlers handlers) override;

  // For good: peers see its links break, or with `sign` false, see nothing.
  void Unplug(bool sign);
  // Each of these strikes some of its links.
  void Stall();
  void Disconnect();
  void Vanish();

  transport::Link::Flow flow;
  // Of its one NIC, for a byte in or out. Zero for no limit.
  Duration byte_time{};
  std::function<void()> on_fetch;  // As it sends one.
  bool has_lanes = false;
  int dials = 0;
  std::set<int64_t> failed_mappings;

 private:
  template <typename Base>
  class End;
  class ChannelEnd;
  class DataEnd;
  class LaneEnd;

  std::shared_ptr<Port> NewPort();
  std::vector<std::shared_ptr<Port>> Ports() const;
  void Send(Port& from, std::string bytes, bool chunk, bool ordered);
  // When the bytes have passed the NIC.
  Time Pass(Time start, size_t bytes);
  void Tell(Time when, const std::shared_ptr<Port>& port,
            std::function<void(transport::Link::Receiver&)> event);
  void Break(Time when, const std::shared_ptr<Port>& port);

  Fabric& fabric_;
  Schedule& schedule_;
  Thread& thread_;
  const std::string host_;
  const Handlers handlers_;
  bool unplugged_ = false;
  Time busy_until_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_NETWORK_H_
