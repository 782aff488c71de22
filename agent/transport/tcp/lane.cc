#include "agent/transport/tcp/lane.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::transport {
namespace {

using Preamble = std::array<char, kLaneMagic.size() + 1>;

class Sender final : public Lane {
 public:
  Sender(Thread& thread, telemetry::Counters& counters, File file,
         LaneEntry entry)
      : Lane(thread, counters, std::move(file)), entry_(std::move(entry)) {
    // What the kernel holds unsent can no longer make way for other work.
    const int unsent = 2 * LaneHead::kMaxPayload;
    setsockopt(socket().fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent,
               sizeof unsent);
  }

 private:
  enum class State { kPreamble, kGreeting, kSecret, kIdle, kSending };

  bool Step() override {
    switch (state_) {
      case State::kPreamble:
        if (!Read(preamble_)) return false;
        if (encrypted())
          entry_.tls != nullptr ? socket().StartTls(entry_.tls)
                                : Fail(Refused("this agent has no TLS"));
        return Enter(State::kGreeting);
      case State::kGreeting:
        return Write(std::span(&entry_.incarnation, 1)) &&
               Enter(State::kSecret);
      case State::kSecret:
        return Read(secret_) && Join() && Enter(State::kIdle);
      case State::kIdle:
        if (!TakeTask()) return false;
        message_ = task_->Next(scratch());
        // One that was recalled before it began is never announced.
        if (message_.empty()) task_.reset();
        return Enter(task_ != nullptr ? State::kSending : State::kIdle);
      case State::kSending:
        break;
    }
    if (message_.empty()) message_ = task_->Next(scratch());
    if (message_.empty()) {
      task_.reset();
      message_ = std::as_bytes(std::span(&kEnd, 1));
    }
    if (!Write(message_)) return false;
    message_ = {};
    return task_ != nullptr || Enter(State::kIdle);
  }

  bool encrypted() const { return preamble_.back() == 'T'; }

  bool Enter(State state) {
    state_ = state;
    return true;
  }

  bool Join() {
    constexpr size_t kMaxLanes = 16;
    if (!Prepare()) return false;
    const auto group = entry_.find(secret_);
    if (group != nullptr && group->encrypted == encrypted()) {
      const std::lock_guard lock(group->mutex);
      if (!group->closed && group->lanes.size() < kMaxLanes) {
        group->lanes.push_back(weak_from_this());
        group_ = group;
      }
    }
    group_ != nullptr
        ? group_->Tell([](const auto& handlers) { handlers.joined(); })
        : Fail(Refused("its secret is of no use"));
    return group_ != nullptr;
  }

  bool TakeTask() {
    std::unique_lock lock(group_->mutex);
    if (!group_->tasks.empty()) {
      task_ = std::move(group_->tasks.front());
      group_->tasks.pop_front();
      return true;
    }
    const auto self = shared_from_this();
    if (std::ranges::none_of(group_->idle, [&](const auto& lane) {
          return lane.lock() == self;
        }))
      group_->idle.push_back(self);
    lock.unlock();
    // The puller says no more, so this finds the connection's end.
    if (Read(secret_)) Fail(Refused("the puller sent on a lane"));
    return false;
  }

  static constexpr LaneHead kEnd = {};

  const LaneEntry entry_;
  State state_ = State::kPreamble;
  Preamble preamble_ = {};
  LaneSecret secret_ = {};
  std::unique_ptr<Producer> task_;
  std::span<const std::byte> message_;
};

class Receiver final : public Lane {
 public:
  Receiver(Thread& thread, telemetry::Counters& counters, File file,
           std::shared_ptr<LaneGroup> group, Lanes::Address address,
           std::shared_ptr<ssl_ctx_st> tls)
      : Lane(thread, counters, std::move(file)),
        wanted_(std::move(group)),
        address_(std::move(address)),
        tls_(std::move(tls)) {}

 private:
  enum class State {
    kPreamble,
    kGreeting,
    kSecret,
    kAnnouncement,
    kWaiting,
    kHead,
    kPayload
  };

  bool listens() const override { return state_ != State::kWaiting; }

  bool Step() override {
    switch (state_) {
      case State::kPreamble:
        if (!Write(Cat(kLaneMagic, tls_ != nullptr ? "T" : "P"))) return false;
        if (tls_ != nullptr) socket().StartTls(tls_, address_.named.host);
        return Enter(State::kGreeting);
      case State::kGreeting:
        if (!Read(std::span(&incarnation_, 1)) || !Prepare()) return false;
        incarnation_ == address_.incarnation
            ? void(group_ = wanted_)
            : Fail(Refused("another agent answers there"));
        return Enter(State::kSecret);
      case State::kSecret:
        return Write(address_.secret) && Enter(State::kAnnouncement);
      case State::kAnnouncement:
        if (!Read(std::span(&head_, 1))) return false;
        Announce();
        return Enter(State::kWaiting);
      case State::kWaiting:
        return false;
      case State::kHead:
        return Read(std::span(&head_, 1)) && OnHead();
      case State::kPayload:
        break;
    }
    if (!Read(message_.subspan(sizeof head_))) return false;
    if (task_ != nullptr) task_->Take(message_);
    return Enter(State::kHead);
  }

  bool Enter(State state) {
    state_ = state;
    return true;
  }

  void Announce() {
    auto then = [this,
                 weak = weak_from_this()](std::unique_ptr<Consumer> task) {
      if (const auto self = weak.lock()) {
        Post([this, held = std::make_shared<std::unique_ptr<Consumer>>(
                        std::move(task))] {
          task_ = std::move(*held);
          state_ = State::kHead;
        });
      }
    };
    group_->Tell([head = head_, then](const auto& handlers) {
      handlers.announced(head, then);
    });
  }

  bool OnHead() {
    if (head_.payload > LaneHead::kMaxPayload) {
      Fail(absl::DataLossError("a message's header was damaged on the way"));
      return false;
    }
    if (head_.payload == 0) {
      if (task_ != nullptr) std::exchange(task_, nullptr)->End();
      return Enter(State::kAnnouncement);
    }
    message_ = {task_ != nullptr ? task_->Room(head_, scratch()) : scratch(),
                sizeof head_ + head_.payload};
    std::memcpy(message_.data(), &head_, sizeof head_);
    return Enter(State::kPayload);
  }

  const std::shared_ptr<LaneGroup> wanted_;
  const Lanes::Address address_;
  const std::shared_ptr<ssl_ctx_st> tls_;
  State state_ = State::kPreamble;
  uint64_t incarnation_ = 0;
  LaneHead head_;
  std::unique_ptr<Consumer> task_;
  std::span<std::byte> message_;
};

}  // namespace

void LaneGroup::Tell(std::function<void(const Lanes::Handlers&)> event) const {
  loop.Post([weak = handlers, event = std::move(event)] {
    if (const auto alive = weak.lock()) event(*alive);
  });
}

void Lane::Start() {
  thread_.loop->Post([this, self = shared_from_this()] {
    thread_.lanes[this] = self;
    thread_.loop->Wake(this);
  });
}

void Lane::Post(std::function<void()> task) {
  thread_.loop->Post([this, self = shared_from_this(), task = std::move(task)] {
    if (socket_) task();
    if (socket_) thread_.loop->Wake(this);
  });
}

void Lane::End() {
  if (!socket_) return;
  const auto kept = thread_.lanes.extract(this);
  if (watching_writes_) thread_.loop->Unwatch(socket_->fd());
  thread_.loop->Remove(this);
  socket_.reset();
}

bool Lane::Prepare() {
  Fail(UnlessShort([&] {
    scratch_ = std::make_unique<Staging>(
        sizeof(LaneHead) + LaneHead::kMaxPayload, counters_);
    return absl::OkStatus();
  }));
  return failed_.ok();
}

bool Lane::Poll() {
  if (!failed_.ok()) return false;
  const bool worked = Step();
  Fail(socket_->status());
  if (failed_.ok()) return worked;
  if (group_ != nullptr) {
    group_->Tell(
        [why = failed_](const auto& handlers) { handlers.broken(why); });
  } else {
    telemetry::Log(LogLevel::kDebug,
                   "a lane did not open: ", failed_.message());
  }
  Post([this] { End(); });
  return false;
}

bool Lane::Arm() {
  const std::optional<bool> wanted =
      listens() ? std::optional(socket_->wants_to_write()) : std::nullopt;
  if (std::exchange(watching_writes_, wanted) != wanted) {
    wanted ? thread_.loop->Watch(this, socket_->fd(), *wanted)
           : thread_.loop->Unwatch(socket_->fd());
  }
  return true;
}

std::shared_ptr<Lane> SendingLane(Lane::Thread& thread,
                                  telemetry::Counters& counters, File socket,
                                  LaneEntry entry) {
  return std::make_shared<Sender>(thread, counters, std::move(socket),
                                  std::move(entry));
}

std::shared_ptr<Lane> ReceivingLane(Lane::Thread& thread,
                                    telemetry::Counters& counters, File socket,
                                    std::shared_ptr<LaneGroup> group,
                                    const Lanes::Address& address,
                                    std::shared_ptr<ssl_ctx_st> tls) {
  return std::make_shared<Receiver>(thread, counters, std::move(socket),
                                    std::move(group), address, std::move(tls));
}

}  // namespace kvferry::transport
