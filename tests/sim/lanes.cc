// Lanes, whose data threads are events of the schedule.
#include <deque>

#include "agent/base/status.h"
#include "tests/sim/network.h"

namespace kvferry::sim {

using transport::LaneHead;

class Node::LaneEnd final : public transport::Lanes,
                            public std::enable_shared_from_this<LaneEnd> {
 public:
  LaneEnd(Node& node, Handlers handlers)
      : node_(node),
        schedule_(node.schedule_),
        handlers_(std::move(handlers)),
        secret_(Cat(node.fabric_.lanes.size())) {}
  ~LaneEnd() override { Break(other_); }

  std::string secret() const override { return secret_; }
  int count() const override { return count_; }

  void Send(std::unique_ptr<transport::Producer> task) override {
    tasks_.push_back(std::move(task));
    Dispatch();
  }

  // At the source, for each lane of the puller's.
  void Join(const std::shared_ptr<LaneEnd>& puller) {
    other_ = puller;
    puller->other_ = weak_from_this();
    ++count_;
    ++idle_;
    handlers_.joined();
  }

 private:
  struct Flight {
    std::unique_ptr<transport::Producer> from;
    std::unique_ptr<transport::Consumer> to;
    bool announced = false;
  };

  void Break(const std::weak_ptr<LaneEnd>& weak) const {
    schedule_.After(schedule_.Upto(10), [weak] {
      if (const auto end = weak.lock()) {
        end->node_.thread_.Post([weak] {
          if (const auto alive = weak.lock())
            alive->handlers_.broken(Unavailable("a lane broke"));
        });
      }
    });
  }

  void Dispatch() {
    for (; idle_ > 0 && !tasks_.empty(); --idle_, tasks_.pop_front())
      Later(std::make_shared<Flight>(Flight{std::move(tasks_.front())}));
  }

  void Later(const std::shared_ptr<Flight>& flight) {
    schedule_.After(
        schedule_.Upto(schedule_.Strikes(Fault::kStall, 20) ? 2000 : 3),
        [weak = weak_from_this(), flight] {
          if (const auto self = weak.lock()) self->Step(flight);
        });
  }

  void Step(const std::shared_ptr<Flight>& flight) {
    const auto puller = other_.lock();
    if (puller == nullptr || node_.unplugged_ || puller->node_.unplugged_ ||
        schedule_.Strikes(Fault::kDisconnect, 12)) {
      if (puller != nullptr) schedule_.Count("a lane was cut");
      Break(other_);
      return Break(weak_from_this());
    }
    alignas(64) std::array<std::byte, 1024> scratch;
    const std::span<const std::byte> sent = flight->from->Next(scratch.data());
    if (sent.empty()) {
      if (flight->to != nullptr) flight->to->End();
      schedule_.Count("a task went on a lane");
      ++idle_;
      return Dispatch();
    }
    node_.handlers_.sent(sent);
    std::vector message(sent.begin(), sent.end());
    LaneHead head;
    if (!node_.fabric_.one_host && schedule_.Strikes(Fault::kCorrupt, 10))
      message[schedule_.Below(32)] ^= std::byte{4};
    std::memcpy(&head, message.data(), sizeof head);
    if (!std::exchange(flight->announced, true))
      return Announce(*puller, head, flight);
    if (flight->to != nullptr) {
      std::byte* room = flight->to->Room(head, scratch.data());
      flight->to->Take({room, std::ranges::copy(message, room).out});
    }
    Later(flight);
  }

  void Announce(LaneEnd& puller, const LaneHead& head,
                const std::shared_ptr<Flight>& flight) {
    puller.node_.thread_.Post(
        [there = other_, here = weak_from_this(), head, flight] {
          const auto end = there.lock();
          if (end == nullptr) return;
          end->handlers_.announced(
              head, [here, flight](std::unique_ptr<transport::Consumer> task) {
                const auto self = here.lock();
                if (self == nullptr) return;
                flight->to = std::move(task);
                self->Later(flight);
              });
        });
  }

  Node& node_;
  Schedule& schedule_;
  const Handlers handlers_;
  const std::string secret_;
  std::weak_ptr<LaneEnd> other_;
  int count_ = 0;
  int idle_ = 0;
  std::deque<std::unique_ptr<transport::Producer>> tasks_;
};

std::shared_ptr<transport::Lanes> Node::AcceptLanes(
    bool /*encrypted*/, uint64_t /*incarnation*/,
    transport::Lanes::Handlers handlers) {
  if (!has_lanes) return nullptr;
  auto end = std::make_shared<LaneEnd>(*this, std::move(handlers));
  fabric_.lanes.push_back(end);
  return end;
}

std::shared_ptr<transport::Lanes> Node::DialLanes(
    bool /*encrypted*/, const transport::Lanes::Address& address,
    transport::Lanes::Handlers handlers) {
  auto end = std::make_shared<LaneEnd>(*this, std::move(handlers));
  for (int left = schedule_.Below(4); left > 0; --left) {
    schedule_.After(schedule_.Upto(4),
                    [here = std::weak_ptr(end),
                     there = fabric_.lanes.at(std::stoul(address.secret)),
                     &source = *fabric_.listeners[address.named.host]] {
                      source.thread_.Post([here, there] {
                        if (!here.expired() && !there.expired())
                          std::static_pointer_cast<LaneEnd>(there.lock())
                              ->Join(here.lock());
                      });
                    });
  }
  return end;
}

}  // namespace kvferry::sim
