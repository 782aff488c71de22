#include "agent/runtime/engine.h"

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/runtime/devices.h"
#include "agent/runtime/monitor.h"
#include "agent/runtime/probes.h"
#include "agent/runtime/tickets.h"
#include "agent/telemetry/log.h"

namespace kvferry::runtime {
namespace {

using telemetry::Log;

constexpr int kFilesToStart = 16;
constexpr std::chrono::milliseconds kCatchUpTime{250};
// For queued releases to be answered when the agent closes.
constexpr std::chrono::seconds kFlushTime{1};

}  // namespace

absl::StatusOr<std::shared_ptr<Engine>> Engine::Start(Settings settings) {
  KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(kFilesToStart));
  std::shared_ptr<Engine> engine;
  absl::Status status = UnlessShort([&] {
    KVFERRY_ASSIGN_OR_RETURN(auto loop, Loop::Create());
    engine = std::make_shared<Engine>(std::move(settings), std::move(loop));
    return engine->Listen();
  });
  if (status.ok()) return engine;
  if (engine != nullptr) engine->Close();
  return status;
}

absl::Status Engine::Listen() {
  const Settings& settings = context_.settings;
  KVFERRY_ASSIGN_OR_RETURN(
      context_.control,
      control::ControlPlane::Create(settings.listen, settings.tls,
                                    *context_.loop, ControlHandlers()));
  context_.metrics.SetExpiry(context_.control->expiry());
  address_ = settings.advertise;
  if (address_.port == 0) address_.port = context_.control->port();
  if (settings.http) {
    auto server = ServeProbes(*this, *settings.http);
    if (!server.ok()) return Annotate("http", server.status());
    http_ = *std::move(server);
    http_address_ = Address{settings.http->host, http_->port()}.ToString();
  }
  listening_ = true;
  Log(LogLevel::kInfo, "agent ", address_.ToString(), " has started",
      http_ ? ", with HTTP on " : "", http_address_);
  if (settings.withholds_plain_text) {
    Log(LogLevel::kInfo, transport::kWhyWithheld);
  }
  return absl::OkStatus();
}

control::Handlers Engine::ControlHandlers() {
  const auto query = [this](auto answer) {
    return
        [this, answer](const Address& caller) -> absl::StatusOr<std::string> {
          if (listening_ && parts_) return answer(*this, *parts_, caller);
          return Unavailable("the agent is starting or closing");
        };
  };
  return {.connect =
              [this](std::unique_ptr<control::Channel> channel) {
                if (parts_) parts_->serving.Accept(std::move(channel));
              },
          .ready = [this] { return activity_.ready(); },
          .queries = {{control::kGetStatusMethod, query(AnswerGetStatus)},
                      {control::kGetHostMethod, query(AnswerGetHost)}}};
}

Engine::Engine(Settings settings, std::unique_ptr<Loop> loop)
    : context_(std::move(settings), std::move(loop)),
      activity_(context_.settings.limits, context_.counters),
      completions_(std::make_shared<Completions>()) {
  context_.loop->Post([this] { parts_.emplace(context_); });
  activity_.Observe(
      {.refused = [this](const auto& why) { context_.metrics.OnRefusal(why); },
       .unready =
           [this] {
             if (!listening_) return;
             Log(LogLevel::kInfo, "agent ", address_.ToString(),
                 " is no longer ready");
             Post([this](Parts&) { context_.control->OnReadinessChanged(); });
           },
       .draining =
           [this] {
             Post([](Parts& parts) {
               parts.serving.source().TakeNoMoreOffers();
             });
           }});
}

void Engine::Close() {
  if (birthplace_.forked()) return;
  std::call_once(closed_, [this] {
    activity_.CloseAll();
    const auto flushed = std::make_shared<Latch<bool>>();
    Post([flushed](Parts& parts) {
      parts.borrowing.ReturnAll();
      parts.errands.Flush([flushed] { flushed->Set(true); });
    });
    flushed->WaitFor(kFlushTime);
    RunOnLoop([this] {
      parts_.reset();
      context_.ucx.reset();
    });
    http_.reset();
    // Calls end through the loop, so it stops after them.
    context_.control.reset();
    context_.loop->Stop();
    context_.background->Stop();
    const std::lock_guard lock(copiers_mutex_);
    copiers_closed_ = true;
    for (auto& [location, copier] : copiers_) copier.Close();
    context_.host_device.reset();
  });
}

void Engine::RunOnLoop(const std::function<void()>& task) {
  Latch<bool> ran;
  context_.loop->Post([&] {
    task();
    ran.Set(true);
  });
  ran.WaitFor(kForever);
}

void Engine::Post(Task task) {
  if (birthplace_.forked()) return;
  context_.loop->Post([this, task = std::move(task)] {
    if (parts_) task(*parts_);
  });
}

void Engine::PostOr(Task task,
                    const std::function<void(const absl::Status&)>& otherwise) {
  const bool posted =
      context_.loop->Post([this, task = std::move(task), otherwise] {
        parts_ ? task(*parts_) : otherwise(AgentClosed());
      });
  if (!posted) otherwise(AgentClosed());
}

absl::StatusOr<std::vector<core::Ticket>> Engine::ParseTickets(
    std::span<const std::string> texts) {
  auto tickets = runtime::ParseTickets(texts, context_.settings.dial);
  context_.metrics.OnRefusal(tickets.status());
  return tickets;
}

void Engine::RecordPull(const absl::StatusOr<Report>& result) {
  context_.metrics.OnPull(result);
  if (!result.ok()) {
    return Log(LogLevel::kInfo, "a pull failed: ", result.status().message());
  }
  Log(LogLevel::kDebug, "pulled ", result->bytes, " bytes over ",
      result->transport, " in ", result->seconds, " s (", result->mode, ")");
}

std::string Engine::Metrics() {
  if (birthplace_.forked()) return "";
  if (!context_.loop->OnThread()) {
    const auto counted = std::make_shared<Latch<bool>>();
    PostOr(
        [this, counted](Parts& parts) {
          parts.serving.Count();
          context_.metrics.SetExpiry(context_.control->expiry());
          counted->Set(true);
        },
        [counted](const absl::Status&) { counted->Set(true); });
    counted->WaitFor(kCatchUpTime);
  }
  return MetricsNow();
}

std::string Engine::MetricsNow() {
  return context_.metrics.Text(context_.counters.Snapshot(), activity_.ready());
}

absl::StatusOr<Copier*> Engine::CopierFor(const Location& location) {
  const std::lock_guard lock(copiers_mutex_);
  if (copiers_closed_) return AgentClosed();
  const std::pair key(location.kind, location.ordinal);
  if (!copiers_.contains(key)) {
    std::shared_ptr<device::Device> device = context_.host_device;
    if (location.kind != Location::Kind::kHost) {
      KVFERRY_ASSIGN_OR_RETURN(device, OpenGpu(location.ordinal));
    }
    copiers_.try_emplace(key, context_, std::move(device));
  }
  Copier& copier = copiers_.at(key);
  KVFERRY_RETURN_IF_ERROR(copier.Reserve());
  return &copier;
}

}  // namespace kvferry::runtime
