#include "server/session.h"

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/telemetry/log.h"

namespace kvferry::server {
namespace {

constexpr std::chrono::milliseconds kGlance{100};

std::vector<std::string> TicketsOf(const auto& message) {
  return {message.tickets().begin(), message.tickets().end()};
}

void WarnUnlessOk(std::string_view what, const absl::Status& status) {
  if (status.ok()) return;
  telemetry::Log(telemetry::Level::kWarning, "cannot ", what,
                 " for an engine: ", status.message());
}

}  // namespace

void Session::Run() {
  ShortenTimeSlice(std::chrono::microseconds(200));
  if (Greet()) {
    const auto listed = host_.agent.engines().Add(engine_);
    wire::Command command;
    sidecar::Files files;
    while (channel_.Receive(command, files)) Handle(command, std::move(files));
    host_.agent.engines().Remove(listed);
  }
  End();
}

void Session::Stop() {
  stopped_ = true;
  channel_.Interrupt();
}

bool Session::Greet() {
  wire::Command command;
  sidecar::Files files;
  if (!channel_.Receive(command, files) || !command.has_hello()) return false;
  if (command.hello().version() != sidecar::kProtocolVersion) {
    Answer(0, Refused("the sidecar speaks version ", sidecar::kProtocolVersion,
                      " and the engine ", command.hello().version(),
                      "; upgrade the older of the two"));
    return false;
  }
  channel_.WatchProcess(std::move(files));
  const std::lock_guard lock(greeting_);
  auto welcome = host_.welcome();
  if (!welcome.ok()) {
    Answer(0, welcome.status());
    return false;
  }
  may_send_work_ = !welcome->draining();
  wire::Event event;
  *event.mutable_welcome() = *std::move(welcome);
  channel_.Send(event, sidecar::Identity());
  return true;
}

void Session::AnnounceDrain() {
  const std::lock_guard lock(greeting_);
  if (!may_send_work_) return;
  wire::Event event;
  event.mutable_draining();
  channel_.Send(event);
}

void Session::Handle(const wire::Command& command, sidecar::Files files) {
  using Command = wire::Command;
  const uint64_t id = command.id();
  absl::Status status;
  wire::Event event;
  switch (command.body_case()) {
    case Command::kRegisterPool:
      status = UnlessShort([&] { return Register(command, std::move(files)); });
      break;
    case Command::kClosePool:
      return ClosePool(command);
    case Command::kOffer:
      status = UnlessShort([&] { return Offer(command); });
      break;
    case Command::kPull:
      status = UnlessShort([&] { return Pull(command); });
      // For the engine it has begun, and a pull that fails releases.
      if (const wire::Pull& pull = command.pull();
          !status.ok() && !pull.keep()) {
        host_.agent.Release(TicketsOf(pull), pull.rank(), pull.ranks())
            .IgnoreError();
      }
      break;
    case Command::kRevoke:
    case Command::kMarkReady:
    case Command::kGrow:
      return ControlOffer(command);
    case Command::kPagesFree:
    case Command::kCancel:
    case Command::kWantLayers:
      return ControlPull(command);
    case Command::kRenew:
      return WarnUnlessOk("renew",
                          host_.agent.Renew(TicketsOf(command.renew())));
    case Command::kRelease:
      return WarnUnlessOk("release",
                          host_.agent.Release(TicketsOf(command.release()),
                                              command.release().rank(),
                                              command.release().ranks()));
    case Command::kBorrow:
      return Borrow(command);
    case Command::kCheck:
      status = Check(command);
      break;
    case Command::kGiveBack:
      return borrows_.Erase(command.target());
    case Command::kStats:
      for (const auto& [name, value] : host_.agent.GetStats()) {
        (*event.mutable_stats()->mutable_values())[name] = value;
      }
      return Answer(id, status, std::move(event));
    case Command::kMetrics:
      event.set_metrics(host_.agent.Metrics());
      return Answer(id, status, std::move(event));
    case Command::kDrain:
      return InBackground([this, id] {
        while (!host_.drain(kGlance)) {
          if (ending_) return;
        }
        Answer(id, absl::OkStatus());
      });
    case Command::kPublish: {
      const auto pool = FindPool(command.target());
      status = pool.ok() ? (*pool)->Publish(command.publish()) : pool.status();
      return id != 0 ? Answer(id, status) : WarnUnlessOk("publish", status);
    }
    case Command::kLookup:
      return InBackground([this, command] { Lookup(command); });
    case Command::kRefused:
      return host_.agent.CountRefusal(command.refused());
    case Command::kDrainSeen:
      may_send_work_ = false;
      return;
    default:
      status = absl::UnimplementedError(
          "the sidecar is too old for this call; upgrade it");
  }
  if (!status.ok() && id != 0) Answer(id, status);
}

void Session::Lookup(const wire::Command& command) {
  const wire::Lookup& request = command.lookup();
  const auto issuer =
      host_.agent.Lookup(request.address(), request.label(),
                         Bounded(absl::Nanoseconds(request.timeout())),
                         [this] { return ending_.load(); });
  wire::Event event;
  event.set_issuer(issuer.value_or(""));
  Answer(command.id(), issuer.status(), std::move(event));
}

void Session::End() {
  ending_ = true;
  may_send_work_ = false;
  if (!pools_.empty()) {
    telemetry::Log(telemetry::Level::kInfo, "closing the ", pools_.size(),
                   " pools of an engine that ",
                   stopped_ ? "is still attached" : "has left");
  }
  // All at once, since one may take long to end a get.
  for (const auto& [number, pool] : std::exchange(pools_, {})) {
    InBackground([pool = pool] { pool->Close(); });
  }
  background_.clear();
  borrows_.Clear();
  // Without this, an engine that is alive waits for the sidecar's death.
  wire::Event event;
  event.mutable_goodbye();
  channel_.Send(event);
  while (!channel_.Flush(kGlance) && !stopped_) {
  }
}

void Session::Answer(uint64_t id, const absl::Status& status, wire::Event event,
                     sidecar::Files files) {
  event.set_id(id);
  if (!status.ok()) sidecar::SetError(status, *event.mutable_error());
  channel_.Send(event, std::move(files));
}

void Session::InBackground(std::function<void()> task) {
  background_.remove_if([](const std::future<void>& running) {
    return running.wait_for(Duration()) == std::future_status::ready;
  });
  // A future keeps its task, so what the task holds is dropped beforehand.
  const auto run = [once = std::make_shared<std::function<void()>>(
                        std::move(task))] { std::exchange(*once, nullptr)(); };
  const absl::Status started = UnlessShort([&] {
    background_.push_back(std::async(std::launch::async, run));
    return absl::OkStatus();
  });
  if (!started.ok()) run();
}

}  // namespace kvferry::server
