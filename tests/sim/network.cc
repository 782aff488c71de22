#include "tests/sim/network.h"

#include "agent/base/status.h"
#include "agent/core/wire.h"

namespace kvferry::sim {

using transport::Link;

template <typename Base>
class Node::End : public Base {
 public:
  End(std::shared_ptr<Port> port, bool ordered)
      : port_(std::move(port)), node_(port_->node), ordered_(ordered) {}

  ~End() override {
    port_->receiver = nullptr;
    if (port_->lost || port_->reset) return;
    node_.Break(std::max(port_->last_arrival, port_->stalled_until) +
                    node_.schedule_.Upto(20),
                port_->other.lock());
  }

  Link::Flow flow() const override { return node_.flow; }

  void SendFrame(std::string frame) override {
    node_.Send(*port_, std::move(frame), /*chunk=*/false, ordered_);
  }

  bool Writable() const override {
    // As on gRPC, whose channel is always writable.
    if (ordered_ || !node_.schedule_.OneIn(10)) return true;
    node_.Tell(node_.schedule_.now() + node_.schedule_.Upto(2), port_,
               &Link::Receiver::OnWritable);
    return false;
  }

  void SendChunk(size_t bytes, Link::Fill fill) override {
    std::string chunk(bytes, 0);
    fill(reinterpret_cast<std::byte*>(chunk.data()));
    node_.handlers_.sent(test::AsBytes(chunk));
    node_.Send(*port_, std::move(chunk), /*chunk=*/true, ordered_);
  }

 protected:
  const std::shared_ptr<Port> port_;
  Node& node_;

 private:
  const bool ordered_;
};

class Node::ChannelEnd final : public End<transport::Channel> {
 public:
  explicit ChannelEnd(std::shared_ptr<Port> port)
      : End(std::move(port), /*ordered=*/true) {}
  void Start(Receiver& receiver) override { port_->receiver = &receiver; }
  std::optional<Ip> peer() const override {
    return Ip::Parse(node_.fabric_.one_host ? "127.0.0.1" : "10.0.0.1");
  }
};

class Node::DataEnd final : public End<transport::DataLink> {
 public:
  explicit DataEnd(std::shared_ptr<Port> port)
      : End(std::move(port), /*ordered=*/false),
        local_{Cat(node_.fabric_.ports.size() - 1)} {}
  const transport::Endpoint& local() const override { return local_; }

 private:
  absl::Status Connect(const transport::Endpoint& remote) override {
    port_->other = node_.fabric_.ports.at(std::stoul(remote.address));
    return absl::OkStatus();
  }

  const transport::Endpoint local_;
};

Node::Node(Fabric& fabric, Thread& thread, std::string host, Handlers handlers)
    : flow{.chunk_bytes = static_cast<int64_t>(core::kChunkHeaderBytes) +
                          (64 << fabric.schedule.Below(4)),
           .window = 1 + fabric.schedule.Below(6)},
      fabric_(fabric),
      schedule_(fabric.schedule),
      thread_(thread),
      host_(std::move(host)),
      handlers_(std::move(handlers)) {
  fabric.listeners[host_] = this;
}

Host Node::host() const {
  return {.boot_id = fabric_.one_host ? "one" : host_};
}

absl::StatusOr<std::unique_ptr<transport::Channel>> Node::Dial(
    const Address& address) {
  ++dials;
  schedule_.Trace(Cat(host_, " dials ", address.host));
  const auto near = NewPort();
  Node* listener = fabric_.listeners[address.host];
  if (unplugged_ || listener->unplugged_) {
    Break(schedule_.now() + schedule_.Upto(3), near);
    return std::make_unique<ChannelEnd>(near);
  }
  const auto far = listener->NewPort();
  near->other = far;
  far->other = near;
  near->last_arrival = schedule_.now() + fabric_.handshake;
  schedule_.At(near->last_arrival, [listener, far] {
    listener->thread_.Post([listener, far] {
      listener->handlers_.accept(std::make_unique<ChannelEnd>(far));
    });
  });
  return std::make_unique<ChannelEnd>(near);
}

void Node::OpenLink(Transport /*transport*/, transport::Side /*side*/,
                    const Ip& /*peer*/, const transport::NicChoice& /*nics*/,
                    const std::shared_ptr<Link::Receiver>& receiver,
                    Opened opened) {
  auto open = [this, weak = std::weak_ptr(receiver),
               opened = std::move(opened)] {
    if (weak.expired()) return;
    if (schedule_.Strikes(Fault::kBrokenTransport, 3))
      return opened(Exhausted("there is no descriptor left"));
    const auto port = NewPort();
    port->receiver = weak.lock().get();
    port->lost |= schedule_.Strikes(Fault::kBrokenTransport, 6);  // A firewall.
    opened(std::make_shared<DataEnd>(port));
  };
  if (schedule_.OneIn(2)) return open();
  schedule_.After(schedule_.Upto(3), [this, open] { thread_.Post(open); });
}

void Node::Map(memory::Footprint /*footprint*/, const v1::Memory& memory,
               int /*ordinal*/, std::shared_ptr<void> /*kept*/, Mapped mapped) {
  const int64_t name = memory.regions(0).offset();
  absl::StatusOr<memory::MappingPtr> mapping =
      std::make_shared<memory::Mapping>(
          memory::Mapping{fabric_.shared.at(name)});
  if (schedule_.Strikes(Fault::kFailedMapping, 2)) {
    mapping = Exhausted("there is no descriptor left");
    if (name > 0) failed_mappings.insert(name);
  } else if (failed_mappings.erase(name) > 0) {
    schedule_.Count("mapped a pool after a failure");
  }
  if (schedule_.OneIn(2)) return mapped(mapping);
  schedule_.After(schedule_.Upto(10),
                  [this, mapping, mapped = std::move(mapped)] {
                    thread_.Post([mapping, mapped] { mapped(mapping); });
                  });
}

void Node::Unplug(bool sign) {
  unplugged_ = true;
  for (const auto& port : Ports()) {
    port->lost = true;
    Break(schedule_.now(), port);
    if (const auto other = port->other.lock()) {
      other->lost = true;
      Break(schedule_.now() + (sign ? schedule_.Upto(5) : 25s), other);
    }
  }
}

void Node::Stall() {
  for (const auto& port : Ports()) {
    if (schedule_.OneIn(2))
      port->stalled_until = schedule_.now() + schedule_.Upto(2500);
  }
}

void Node::Disconnect() {
  const bool sign = schedule_.OneIn(2);
  for (const auto& port : Ports()) {
    const auto other = port->other.lock();
    if (other == nullptr || schedule_.OneIn(2)) continue;
    for (const auto& end : {port, other}) {
      end->reset = true;
      // Keepalives find it at last.
      Break(schedule_.now() + (sign ? schedule_.Upto(20) : 25s), end);
    }
  }
}

void Node::Vanish() {
  for (const auto& port : Ports()) {
    for (const auto& end : {port, port->other.lock()}) {
      if (end != nullptr) end->lost = true;
      Break(schedule_.now() + 40s, end);
    }
  }
}

std::shared_ptr<Port> Node::NewPort() {
  auto port = std::make_shared<Port>(Port{.node = *this, .lost = unplugged_});
  fabric_.ports.push_back(port);
  return port;
}

std::vector<std::shared_ptr<Port>> Node::Ports() const {
  std::vector<std::shared_ptr<Port>> ports;
  for (const auto& weak : fabric_.ports) {
    if (const auto port = weak.lock(); port != nullptr && &port->node == this)
      ports.push_back(port);
  }
  return ports;
}

void Node::Send(Port& from, std::string bytes, bool chunk, bool ordered) {
  const auto to = from.other.lock();
  if (to == nullptr || from.lost) return;
  if (from.reset) return Break(schedule_.now() + 1ms, to->other.lock());
  if (schedule_.tracing()) {
    schedule_.Trace(
        Cat(host_, " to ", to->node.host_, ordered ? ": " : " (link): ",
            chunk ? "a chunk" : core::ParseFrame(bytes)->ShortDebugString()));
  }
  if (!chunk && on_fetch && core::ParseFrame(bytes)->request().has_fetch())
    std::exchange(on_fetch, nullptr)();
  // The worst moment for it.
  if (!chunk && schedule_.Strikes(Fault::kClosePool, 4)) {
    const v1::Frame frame = *core::ParseFrame(bytes);
    if (frame.request().has_negotiate() || frame.reply().has_negotiated())
      handlers_.close_pool();
  }
  // Within a host, nothing damages bytes, and nothing checks them.
  if (!fabric_.one_host &&
      schedule_.Strikes(Fault::kCorrupt, chunk ? 10 : 60)) {
    char& byte = bytes[schedule_.Below(bytes.size())];
    byte ^= 1 << schedule_.Below(8);
  }
  const size_t size = chunk ? bytes.size() - core::kChunkHeaderBytes : 0;
  Time when = to->node.Pass(
      Pass(std::max(schedule_.now(), from.stalled_until), size), size);
  when += schedule_.Upto(schedule_.Strikes(Fault::kSlowNetwork, 8) ? 150 : 2);
  if (!ordered && schedule_.Strikes(Fault::kReorder, 3)) {
    when += schedule_.Upto(30);
  } else {
    from.last_arrival = when = std::max(from.last_arrival, when);
  }
  Tell(when, to, [bytes = std::move(bytes), chunk](Link::Receiver& receiver) {
    chunk ? receiver.OnChunk(test::AsBytes(bytes)) : receiver.OnFrame(bytes);
  });
}

Time Node::Pass(Time start, size_t bytes) {
  if (byte_time == Duration() || bytes == 0) return start;
  return busy_until_ = std::max(busy_until_, start) + byte_time * bytes;
}

void Node::Tell(Time when, const std::shared_ptr<Port>& port,
                std::function<void(Link::Receiver&)> event) {
  schedule_.At(when, [port, event = std::move(event)]() mutable {
    port->node.thread_.Post([port, event = std::move(event)] {
      if (port->receiver != nullptr) event(*port->receiver);
    });
  });
}

void Node::Break(Time when, const std::shared_ptr<Port>& port) {
  if (port == nullptr) return;
  Tell(when, port, [port](Link::Receiver& receiver) {
    port->receiver = nullptr;
    receiver.OnBroken(Unavailable("the connection broke"));
  });
}

}  // namespace kvferry::sim
