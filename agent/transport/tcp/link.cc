#include "agent/transport/tcp/link.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "agent/base/listener.h"
#include "agent/base/random.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/transport/staging.h"

namespace kvferry::transport {
namespace {

using TcpSecret = std::array<char, 16>;

struct Header {
  uint32_t bytes = 0;
  uint32_t is_chunk = 0;
};

constexpr Link::Flow kTcpFlow = {(512 << 10) + 64, 8};
// One chunk is packed while the last is still leaving.
constexpr int kMaxChunksQueued = 2;
// Connections that have yet to send the secret. A stranger's cannot keep the
// puller's out.
constexpr size_t kMaxCallers = 4;
constexpr int kMessagesPerPoll = 16;

// Messages over a socket, once there is one.
class TcpLink : public DataLink, protected Loop::Poller {
 public:
  TcpLink(Loop& loop, telemetry::Counters& counters, Receiver& receiver)
      : loop_(loop), counters_(counters), receiver_(&receiver) {}

  ~TcpLink() override {
    Disconnect();
    loop_.Remove(this);
  }

  const Endpoint& local() const override { return local_; }
  Flow flow() const override { return kTcpFlow; }

  void SendFrame(std::string frame) override {
    Send({.header = {static_cast<uint32_t>(frame.size())},
          .frame = std::move(frame)});
  }

  bool Writable() const override {
    return broken_.ok() && chunks_queued_ < kMaxChunksQueued;
  }

  void SendChunk(size_t bytes, Fill fill) override {
    Outgoing message{.header = {static_cast<uint32_t>(bytes), 1}};
    if (!spare_.empty()) {
      message.chunk = std::move(spare_.back());
      spare_.pop_back();
    } else if (!Allocate(message.chunk, kTcpFlow.chunk_bytes)) {
      return;
    }
    fill(message.chunk->data());
    Send(std::move(message));
  }

 protected:
  // `greeting` is sent first, with no header.
  void Adopt(File socket, std::string greeting) {
    socket_ = std::move(socket);
    const int on = 1;
    setsockopt(socket_.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    loop_.Watch(this, socket_.fd());
    if (!greeting.empty()) {
      Send({.header = {static_cast<uint32_t>(greeting.size())},
            .frame = std::move(greeting),
            .sent = sizeof(Header)});
    }
  }

  bool Poll() override {
    const int before = chunks_queued_;
    bool worked = Write();
    if (chunks_queued_ < before && receiver_ != nullptr)
      receiver_->OnWritable();
    for (int i = 0; i < kMessagesPerPoll && Read(); ++i) {
      worked = true;
      if (incoming_.is_chunk != 0) break;  // Other links get their turn.
    }
    if (!broken_.ok() && receiver_ != nullptr) {
      Disconnect();
      std::exchange(receiver_, nullptr)->OnBroken(broken_);
    }
    return worked;
  }

  // The receiver hears of it from Poll, outside any call of its own.
  void Break(const absl::Status& why) {
    broken_.Update(why);
    loop_.Wake(this);
  }

  Loop& loop_;
  Endpoint local_;

 private:
  struct Outgoing {
    Header header;
    std::string frame;
    std::unique_ptr<Staging> chunk;
    size_t sent = 0;  // Header included.
  };

  bool Arm() override {
    const bool writing = !outbox_.empty();
    if (socket_.open() && std::exchange(watching_writes_, writing) != writing) {
      loop_.Watch(this, socket_.fd(), writing);
    }
    return true;
  }

  void Disconnect() {
    if (!socket_.open()) return;
    loop_.Unwatch(socket_.fd());
    shutdown(socket_.fd(), SHUT_RDWR);  // A forked child may have a copy.
    socket_ = File();
  }

  bool Allocate(std::unique_ptr<Staging>& buffer, size_t bytes) {
    const absl::Status status = UnlessShort([&] {
      buffer = std::make_unique<Staging>(bytes, counters_);
      return absl::OkStatus();
    });
    if (!status.ok()) Break(status);
    return status.ok();
  }

  // Whether a call moved any bytes.
  bool Moved(ssize_t result) {
    if (result == 0) Break(Unavailable("it closed the tcp connection"));
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
      Break(Unavailable("the tcp connection failed: ", LastError()));
    }
    return result > 0;
  }

  void Send(Outgoing message) {
    if (!broken_.ok()) return;
    chunks_queued_ += message.chunk != nullptr;
    queued_bytes_ += sizeof(Outgoing) + message.header.bytes;
    outbox_.push_back(std::move(message));
    if (outbox_.size() == 1) Write();
    loop_.Wake(this);
    if (queued_bytes_ > kMaxQueuedBytes)
      Break(Exhausted("the peer leaves its messages unread"));
  }

  bool Write() {
    bool worked = false;
    while (!outbox_.empty() && socket_.open() && broken_.ok()) {
      Outgoing& message = outbox_.front();
      char* body = message.chunk != nullptr
                       ? reinterpret_cast<char*>(message.chunk->data())
                       : message.frame.data();
      const size_t of_header = std::min(message.sent, sizeof(Header));
      const size_t of_body = message.sent - of_header;
      std::array parts = {
          iovec{reinterpret_cast<char*>(&message.header) + of_header,
                sizeof(Header) - of_header},
          iovec{body + of_body, message.header.bytes - of_body}};
      const msghdr call{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
      const ssize_t sent = sendmsg(socket_.fd(), &call, MSG_NOSIGNAL);
      if (!Moved(sent)) break;
      worked = true;
      message.sent += sent;
      if (message.sent < sizeof(Header) + message.header.bytes) break;
      queued_bytes_ -= sizeof(Outgoing) + message.header.bytes;
      if (message.chunk != nullptr) {
        --chunks_queued_;
        spare_.push_back(std::move(message.chunk));
      }
      outbox_.pop_front();
    }
    return worked;
  }

  bool Receive(void* buffer, size_t size, size_t& filled) {
    if (filled == size) return false;
    const ssize_t got = recv(socket_.fd(), static_cast<char*>(buffer) + filled,
                             size - filled, 0);
    if (!Moved(got)) return false;
    filled += got;
    return true;
  }

  // Reads at most one message, and says whether any bytes came.
  bool Read() {
    if (!socket_.open() || !broken_.ok()) return false;
    bool worked = Receive(&incoming_, sizeof incoming_, header_filled_);
    if (header_filled_ < sizeof incoming_) return worked;
    if (incoming_.bytes > kMaxFrameBytes || incoming_.is_chunk > 1) {
      Break(absl::DataLossError("a message's header was damaged on the way"));
      return false;
    }
    if ((inbox_ == nullptr || inbox_->size() < incoming_.bytes) &&
        !Allocate(inbox_, incoming_.bytes)) {
      return false;
    }
    worked |= Receive(inbox_->data(), incoming_.bytes, body_filled_);
    if (body_filled_ < incoming_.bytes) return worked;

    header_filled_ = body_filled_ = 0;
    if (incoming_.is_chunk != 0) {
      receiver_->OnChunk({inbox_->data(), incoming_.bytes});
    } else {
      receiver_->OnFrame(
          {reinterpret_cast<const char*>(inbox_->data()), incoming_.bytes});
    }
    if (inbox_->size() > kTcpFlow.chunk_bytes) inbox_.reset();
    return true;
  }

  telemetry::Counters& counters_;
  Receiver* receiver_;
  File socket_;
  absl::Status broken_;

  std::deque<Outgoing> outbox_;
  std::vector<std::unique_ptr<Staging>> spare_;
  int chunks_queued_ = 0;
  size_t queued_bytes_ = 0;
  bool watching_writes_ = false;

  Header incoming_;
  size_t header_filled_ = 0;
  std::unique_ptr<Staging> inbox_;
  size_t body_filled_ = 0;
};

absl::Status CheckNotUcx(const Endpoint& remote) {
  if (remote.segment_bytes == 0) return absl::OkStatus();
  return Refused("the two sides' tcp differs; upgrade kvferry on both");
}

class SourceEnd final : public TcpLink {
 public:
  SourceEnd(Loop& loop, telemetry::Counters& counters, Receiver& receiver,
            Listener listener)
      : TcpLink(loop, counters, receiver), listener_(std::move(listener)) {
    const auto secret = Random<TcpSecret>();
    local_ = {Cat(listener_->port()), {secret.begin(), secret.end()}};
    loop_.Watch(this, listener_->fd());
  }

  ~SourceEnd() override { StopListening(); }

  absl::Status Connect(const Endpoint& remote) override {
    return CheckNotUcx(remote);
  }

 private:
  struct Caller {
    File socket;
    TcpSecret secret = {};
    size_t filled = 0;
  };

  bool Poll() override {
    if (listener_) Listen();
    return TcpLink::Poll();
  }

  void Listen() {
    File socket(accept4(listener_->fd(), nullptr, nullptr,
                        SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.open()) {
      if (callers_.size() == kMaxCallers) Drop(callers_.begin());
      loop_.Watch(this, socket.fd());
      callers_.push_back({std::move(socket)});
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      Break(Exhausted("cannot accept the tcp connection: ", LastError()));
      return StopListening();
    }
    for (auto caller = callers_.begin(); caller != callers_.end(); ++caller) {
      const ssize_t got =
          recv(caller->socket.fd(), &caller->secret[caller->filled],
               sizeof(TcpSecret) - caller->filled, 0);
      if (got < 0 && errno == EAGAIN) continue;
      caller->filled += std::max<ssize_t>(got, 0);
      if (got > 0 && caller->filled < sizeof(TcpSecret)) continue;
      if (got <= 0 || CRYPTO_memcmp(caller->secret.data(), local_.secret.data(),
                                    sizeof(TcpSecret)) != 0) {
        return Drop(caller);
      }
      Adopt(std::move(caller->socket), "");
      return StopListening();
    }
  }

  void Drop(const std::deque<Caller>::iterator& caller) {
    loop_.Unwatch(caller->socket.fd());
    callers_.erase(caller);
  }

  void StopListening() {
    while (!callers_.empty()) Drop(callers_.begin());
    if (listener_) loop_.Unwatch(listener_->fd());
    listener_.reset();
  }

  std::optional<Listener> listener_;
  std::deque<Caller> callers_;
};

class PullerEnd final : public TcpLink {
 public:
  PullerEnd(Loop& loop, telemetry::Counters& counters, Receiver& receiver,
            const Ip& source)
      : TcpLink(loop, counters, receiver), source_(source) {}

  absl::Status Connect(const Endpoint& remote) override {
    KVFERRY_RETURN_IF_ERROR(CheckNotUcx(remote));
    KVFERRY_ASSIGN_OR_RETURN(const PortRange port,
                             PortRange::Parse(remote.address));
    KVFERRY_ASSIGN_OR_RETURN(const Resolved to,
                             Resolve({source_.ToString(), port.first}));
    if (remote.secret.size() != sizeof(TcpSecret))
      return Invalid("the peer's secret is malformed");
    File socket(
        ::socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!socket.open() ||
        (connect(socket.fd(), to->ai_addr, to->ai_addrlen) != 0 &&
         errno != EINPROGRESS)) {
      return Unavailable("cannot connect to port ", port.first, ": ",
                         LastError());
    }
    Adopt(std::move(socket), remote.secret);
    return absl::OkStatus();
  }

 private:
  const Ip source_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<DataLink>> ListenForTcpLink(
    Loop& loop, telemetry::Counters& counters, Link::Receiver& receiver,
    const AddressRange& where) {
  KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(1 + kMaxCallers));
  auto listener = Listener::Open(where);
  if (!listener.ok()) return Annotate("data_ports", listener.status());
  return std::make_shared<SourceEnd>(loop, counters, receiver,
                                     *std::move(listener));
}

absl::StatusOr<std::shared_ptr<DataLink>> DialTcpLink(
    Loop& loop, telemetry::Counters& counters, Link::Receiver& receiver,
    const Ip& source) {
  KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(1));
  return std::make_shared<PullerEnd>(loop, counters, receiver, source);
}

}  // namespace kvferry::transport
