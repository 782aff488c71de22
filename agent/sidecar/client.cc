#include "agent/sidecar/client.h"

#include "absl/cleanup/cleanup.h"
#include "agent/base/refusal.h"
#include "agent/base/thread.h"
#include "agent/sidecar/socket.h"
#include "agent/telemetry/log.h"

namespace kvferry::sidecar {
namespace {

using telemetry::Level;

constexpr std::chrono::milliseconds kRedial{50};
constexpr std::chrono::seconds kFlushTime{1};
constexpr size_t kMaxBacklog = 256 << 20;

// What a frozen sidecar may be refused. The rest ends work, and must get there.
bool AddsWork(const wire::Command& command) {
  return command.has_offer() || command.has_pull() || command.has_renew() ||
         command.has_release() || command.has_refused();
}

}  // namespace

absl::Status Client::Start(Duration patience) {
  std::unique_lock lock(mutex_);
  failure_ = Unavailable("the sidecar at ", Printable(path_),
                         " does not answer; see whether it is stopped");
  thread_ = StartThread("kvferry-sidecar", [this] { Run(); });
  changed_.wait_for(lock, patience,
                    [&] { return started_ || !absl::IsUnavailable(failure_); });
  return started_ ? absl::OkStatus() : failure_;
}

void Client::Close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    if (channel_ != nullptr) channel_->Interrupt();
  }
  changed_.notify_all();
  std::call_once(joined_, [this] {
    if (thread_.joinable()) thread_.join();
  });
}

absl::Status Client::Send(const wire::Command& command, Answer answer,
                          Files files) {
  const std::lock_guard lock(mutex_);
  if (closed_) return Refused("the agent is closed");
  if (!attached_) {
    return Unavailable("the sidecar at ", Printable(path_),
                       " is down; this agent attaches again when it is back");
  }
  if (draining_ && (command.has_offer() || command.has_pull())) {
    return Because(Refusal::kDraining,
                   Unavailable("the sidecar is draining, and takes no new ",
                               command.has_offer() ? "offers" : "pulls"));
  }
  if (AddsWork(command) && channel_->backlog() > kMaxBacklog) {
    return Exhausted("the sidecar has left ", kMaxBacklog >> 20,
                     " MiB of calls unread; see whether it is stopped");
  }
  if (answer)
    calls_[command.id()] = std::make_shared<Answer>(std::move(answer));
  channel_->Send(command, std::move(files));
  return absl::OkStatus();
}

void Client::Run() {
  thread_id_ = std::this_thread::get_id();
  ShortenTimeSlice(std::chrono::microseconds(200));
  while (true) {
    const absl::Status failure = Attach();
    std::unique_lock lock(mutex_);
    // Waiting is no cure for any other.
    const bool news = started_ && !closed_ && failure != failure_ &&
                      !absl::IsUnavailable(failure);
    if (news) telemetry::Log(Level::kWarning, failure.message());
    failure_ = failure;
    changed_.notify_all();
    if (changed_.wait_for(lock, kRedial, [&] { return closed_; })) return;
  }
}

absl::Status Client::Attach() {
  KVFERRY_ASSIGN_OR_RETURN(File socket, Dial(path_));
  if (hooks_.check) KVFERRY_RETURN_IF_ERROR(hooks_.check(socket));
  Channel channel(std::move(socket));
  std::unique_lock lock(mutex_);
  if (closed_) return absl::OkStatus();
  channel_ = &channel;
  lock.unlock();
  const absl::Cleanup forget = [this] {
    const std::lock_guard lock(mutex_);
    channel_ = nullptr;
  };
  KVFERRY_ASSIGN_OR_RETURN(const wire::Welcome welcome, Greet(channel));

  lock.lock();
  attached_ = true;
  draining_ = welcome.draining();
  lock.unlock();
  hooks_.attached(welcome);
  lock.lock();
  const bool again = std::exchange(started_, true);
  lock.unlock();
  changed_.notify_all();
  if (again) telemetry::Log(Level::kInfo, "the sidecar is back");

  const bool left = Listen(channel);

  lock.lock();
  attached_ = false;
  const bool closed = closed_;
  const auto calls = std::exchange(calls_, {});
  lock.unlock();
  absl::Status why = Refused("the agent is closed");
  if (closed) {
    channel.Flush(kFlushTime);
  } else {
    why = Unavailable("the sidecar at ", Printable(path_),
                      left ? " has stopped" : " has died");
    telemetry::Log(Level::kWarning, why.message(),
                   "; calls fail until it is back");
  }
  hooks_.detached();
  if (!left && !calls.empty()) channel.AwaitDeath();
  for (const auto& [id, answer] : calls) (*answer)(why, {}, {});
  return why;
}

absl::StatusOr<wire::Welcome> Client::Greet(Channel& channel) {
  wire::Command hello;
  hello.mutable_hello()->set_version(kProtocolVersion);
  const int64_t before = Nanoseconds();
  channel.Send(hello, Identity());
  wire::Event event;
  Files files;
  if (!channel.Receive(event, files)) {
    return Unavailable("the program at ", Printable(path_),
                       " hung up; see whether it is `kvferry serve`");
  }
  KVFERRY_RETURN_IF_ERROR(StatusOf(event.error()));
  if (!event.has_welcome()) {
    return Refused("the program at ", Printable(path_), " is not a sidecar");
  }
  channel.WatchProcess(std::move(files));
  // The two clocks are one, unless a time namespace sets them apart.
  const int64_t now = event.welcome().now();
  const int64_t after = Nanoseconds();
  skew_ = now >= before && now <= after ? 0 : now - after;
  return event.welcome();
}

bool Client::Listen(Channel& channel) {
  wire::Event event;
  Files files;
  while (channel.Receive(event, files)) {
    if (event.has_goodbye()) return true;
    Dispatch(event, std::move(files));
  }
  return false;
}

void Client::Dispatch(const wire::Event& event, Files files) {
  std::unique_lock lock(mutex_);
  if (event.has_draining()) {
    draining_ = true;
    wire::Command seen;
    seen.mutable_drain_seen();
    return channel_->Send(seen);
  }
  const auto found = calls_.find(event.id());
  if (found == calls_.end()) return;
  const std::shared_ptr<const Answer> answer = found->second;
  if (!event.has_layers() && !event.has_claimed()) calls_.erase(found);
  lock.unlock();
  (*answer)(StatusOf(event.error()), event, std::move(files));
}

}  // namespace kvferry::sidecar
