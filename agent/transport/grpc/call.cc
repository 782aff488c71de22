#include "agent/transport/grpc/call.h"

#include <deque>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

using transport::Link;

// A chunk is a Frame with only field 3, written here by hand so that its bytes
// are not copied again.
constexpr uint8_t kChunkTag = 3 << 3 | 2;

size_t WriteChunkPrefix(size_t bytes, uint8_t* out) {
  size_t length = 0;
  out[length++] = kChunkTag;
  for (; bytes >= 0x80; bytes >>= 7) out[length++] = bytes | 0x80;
  out[length++] = bytes;
  return length;
}

void Deliver(std::span<const uint8_t> message, Link::Receiver& receiver) {
  if (message.empty() || message[0] != kChunkTag) {
    return receiver.OnFrame(
        {reinterpret_cast<const char*>(message.data()), message.size()});
  }
  // The chunk's own header says how long it must be.
  size_t start = 1;
  while (start < message.size() && message[start] >= 0x80) ++start;
  receiver.OnChunk(
      std::as_bytes(message.subspan(std::min(start + 1, message.size()))));
}

// Lives while its handle or an operation does.
class Call : public std::enable_shared_from_this<Call> {
 public:
  explicit Call(const CallEnvironment& environment)
      : environment_(environment) {
    environment_.call_count->Enter();
  }
  virtual ~Call() { environment_.call_count->Leave(); }

  virtual std::string Peer() const = 0;

  void Start(Link::Receiver& receiver) {
    receiver_ = &receiver;
    Begin();
  }

  void Send(grpc::ByteBuffer message) {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    queued_bytes_ += message.Length();
    if (queued_bytes_ > transport::kMaxQueuedBytes) return Cancel();
    outbox_.push_back(std::move(message));
    if (open_ && outbox_.size() == 1) WriteFirst();
  }

  // On the loop. Where memory is short, the call breaks.
  bool Allocate(size_t bytes, grpc::Slice& slice) {
    if (void* memory = malloc(bytes)) {
      slice = grpc::Slice(memory, bytes, free);
      return true;
    }
    environment_.loop->Post([self = shared_from_this(),
                             receiver = std::exchange(receiver_, nullptr)] {
      if (receiver != nullptr && !self->closed_) receiver->OnBroken(NoMemory());
    });
    const std::lock_guard lock(mutex_);
    Cancel();
    return false;
  }

  void Close() {
    closed_ = true;
    receiver_ = nullptr;
    const std::lock_guard lock(mutex_);
    Cancel();
    if (!begun_) Conclude();
  }

 protected:
  template <typename Handler>
  void* Tag(const Handler& handler) {
    return new Completion(
        [self = shared_from_this(), handler](bool ok) { handler(ok); });
  }

  // The stream is ready for reads and writes.
  void Open() {
    const std::lock_guard lock(mutex_);
    open_ = true;
    ReadNext();
    if (!outbox_.empty()) WriteFirst();
  }

  // No read is under way, and none will be.
  void End() {
    const std::lock_guard lock(mutex_);
    ended_ = true;
    if (!open_ || outbox_.empty()) Conclude();
  }

  void Report(const absl::Status& why) {
    environment_.loop->Post([self = shared_from_this(), why] {
      if (auto* receiver = std::exchange(self->receiver_, nullptr)) {
        receiver->OnBroken(why);
      }
    });
  }

  const CallEnvironment environment_;
  bool begun_ = false;

 private:
  virtual void Begin() = 0;
  virtual void Read(grpc::ByteBuffer* message, void* tag) = 0;
  virtual void Write(const grpc::ByteBuffer& message, void* tag) = 0;
  virtual void Cancel() = 0;
  // The last operation.
  virtual void Conclude() = 0;

  void ReadNext() {
    Read(&inbox_, Tag([this](bool ok) {
      const auto self = shared_from_this();
      if (!ok || !environment_.loop->Post([self] { self->OnRead(); })) End();
    }));
  }

  // On the loop. The next read waits for this, which bounds what a peer can
  // make us hold.
  void OnRead() {
    grpc::Slice message;
    if (receiver_ != nullptr &&
        (inbox_.TrySingleSlice(&message).ok() || Join(message))) {
      Deliver({message.begin(), message.size()}, *receiver_);
    }

    inbox_.Clear();
    const std::lock_guard lock(mutex_);
    ReadNext();
  }

  bool Join(grpc::Slice& message) {
    std::vector<grpc::Slice> slices;
    if (!inbox_.Dump(&slices).ok() || !Allocate(inbox_.Length(), message))
      return false;
    auto* next = const_cast<uint8_t*>(message.begin());
    for (const grpc::Slice& slice : slices)
      next = std::ranges::copy(slice, next).out;
    return true;
  }

  void WriteFirst() {
    Write(outbox_.front(), Tag([this](bool ok) {
            const std::lock_guard lock(mutex_);
            queued_bytes_ -= outbox_.front().Length();
            outbox_.pop_front();
            if (!ok || ended_) outbox_.clear();
            open_ = ok;
            if (!outbox_.empty()) WriteFirst();
            if (ended_) Conclude();
          }));
  }

  Link::Receiver* receiver_ = nullptr;  // For the loop's thread.
  bool closed_ = false;                 // Likewise.
  grpc::ByteBuffer inbox_;
  std::mutex mutex_;
  std::deque<grpc::ByteBuffer> outbox_;  // The first is being written.
  size_t queued_bytes_ = 0;
  bool open_ = false;
  bool ended_ = false;
};

class Outgoing final : public Call {
 public:
  Outgoing(const CallEnvironment& environment,
           std::shared_ptr<grpc::Channel> channel)
      : Call(environment), stub_(std::move(channel)) {}

  std::string Peer() const override { return context_.peer(); }

 private:
  void Begin() override {
    begun_ = true;
    stream_ = stub_.PrepareCall(&context_, kConnectMethod, environment_.queue);
    stream_->StartCall(Tag([this](bool ok) { ok ? Open() : End(); }));
  }
  void Read(grpc::ByteBuffer* message, void* tag) override {
    stream_->Read(message, tag);
  }
  void Write(const grpc::ByteBuffer& message, void* tag) override {
    stream_->Write(message, tag);
  }
  void Cancel() override { context_.TryCancel(); }
  void Conclude() override {
    if (!begun_) return;
    stream_->Finish(&status_, Tag([this](bool) { Report(Why()); }));
  }

  absl::Status Why() const {
    const std::string detail = Printable(status_.error_message());
    switch (status_.error_code()) {
      case grpc::StatusCode::RESOURCE_EXHAUSTED:
        return Exhausted(detail);
      case grpc::StatusCode::UNIMPLEMENTED:
        return Unavailable("the server there is not a kvferry agent");
      case grpc::StatusCode::OK:
      case grpc::StatusCode::CANCELLED:
        return Unavailable("it closed the connection");
      default:
        return Unavailable(
            "the connection failed (", detail, ")",
            absl::StrContains(detail, "certificate verify failed")
                ? "; its certificate has expired, or is not from this agent's "
                  "CA, and `kvferry doctor` says which"
                : "");
    }
  }

  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::Status status_;
};

class Incoming final : public Call {
 public:
  explicit Incoming(std::shared_ptr<Arrival> arrival)
      : Call(arrival->environment), arrival_(std::move(arrival)) {}

  std::string Peer() const override { return arrival_->context.peer(); }

 private:
  void Begin() override {
    begun_ = true;
    Open();
  }
  void Read(grpc::ByteBuffer* message, void* tag) override {
    arrival_->stream.Read(message, tag);
  }
  void Write(const grpc::ByteBuffer& message, void* tag) override {
    arrival_->stream.Write(message, tag);
  }
  void Cancel() override { arrival_->context.TryCancel(); }
  void Conclude() override {
    Report(Unavailable("the connection ended"));
    arrival_->stream.Finish(grpc::Status::OK, Tag([](bool) {}));
  }

  const std::shared_ptr<Arrival> arrival_;
};

class Handle final : public Channel {
 public:
  explicit Handle(std::shared_ptr<Call> call) : call_(std::move(call)) {}
  ~Handle() override { call_->Close(); }

  void Start(Receiver& receiver) override { call_->Start(receiver); }
  Flow flow() const override { return {(256 << 10) + 64, 8}; }
  bool Writable() const override { return true; }

  std::optional<Ip> peer() const override {
    return AddressOfPeer(call_->Peer()).ip();
  }

  void SendFrame(std::string frame) override {
    const grpc::Slice slice(frame);
    call_->Send(grpc::ByteBuffer(&slice, 1));
  }

  void SendChunk(size_t bytes, Fill fill) override {
    std::array<uint8_t, 11> prefix;
    const size_t length = WriteChunkPrefix(bytes, prefix.data());
    std::array slices = {grpc::Slice(prefix.data(), length), grpc::Slice()};
    if (!call_->Allocate(bytes, slices[1])) return;

    fill(reinterpret_cast<std::byte*>(const_cast<uint8_t*>(slices[1].begin())));
    call_->Send(grpc::ByteBuffer(slices.data(), slices.size()));
  }

 private:
  std::shared_ptr<Call> call_;
};

}  // namespace

// gRPC writes "ipv4:10.0.0.7:7400", or "ipv6:%5B::1%5D:7400".
Address AddressOfPeer(const std::string& uri) {
  const std::string text =
      absl::StrReplaceAll(uri, {{"%5B", "["}, {"%5D", "]"}});
  return Address::Parse(text.substr(text.find(':') + 1)).value_or(Address());
}

void CallCount::Enter() {
  const std::lock_guard lock(mutex_);
  ++calls_;
}

void CallCount::Leave() {
  const std::lock_guard lock(mutex_);
  if (--calls_ == 0) none_.notify_all();
}

void CallCount::AwaitNone() {
  std::unique_lock lock(mutex_);
  none_.wait(lock, [&] { return calls_ == 0; });
}

std::unique_ptr<Channel> StartCall(const CallEnvironment& environment,
                                   std::shared_ptr<grpc::Channel> channel) {
  return std::make_unique<Handle>(
      std::make_shared<Outgoing>(environment, std::move(channel)));
}

Arrival::Arrival(const CallEnvironment& environment)
    : environment(environment),
      counted_(environment.call_count,
               [](CallCount* call_count) { call_count->Leave(); }) {
  counted_->Enter();
}

std::unique_ptr<Channel> ChannelOf(std::shared_ptr<Arrival> arrival) {
  return std::make_unique<Handle>(
      std::make_shared<Incoming>(std::move(arrival)));
}

void AwaitCall(const CallEnvironment& environment,
               grpc::AsyncGenericService& service,
               std::function<void(std::shared_ptr<Arrival>)> arrived) {
  const auto arrival = std::make_shared<Arrival>(environment);
  auto* over = new Completion([arrival](bool) {
    if (const auto call = std::exchange(arrival->over, nullptr)) call();
  });
  arrival->context.AsyncNotifyWhenDone(over);
  service.RequestCall(
      &arrival->context, &arrival->stream, environment.queue, environment.queue,
      new Completion([arrival, over, arrived = std::move(arrived)](bool ok) {
        // gRPC never returns that tag for a call that did not start.
        if (!ok) delete over;
        arrived(ok ? arrival : nullptr);
      }));
}

}  // namespace kvferry::transport
