#include "agent/local/local_agent.h"

#include "agent/api/tickets.h"
#include "agent/base/numa.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/local/probes.h"
#include "agent/local/status.h"
#include "agent/memory/gpus.h"
#include "agent/telemetry/log.h"

namespace kvferry::local {
namespace {

using telemetry::Log;

constexpr int kFilesToStart = 16;
// The host has no launches to wait for, so a few slots keep it busy.
constexpr int64_t kHostStaging = 32 << 20;
constexpr std::chrono::milliseconds kCatchUpTime{250};
// For queued releases to be answered when the agent closes.
constexpr std::chrono::seconds kFlushTime{1};

}  // namespace

absl::StatusOr<std::shared_ptr<LocalAgent>> LocalAgent::Start(
    config::Settings settings) {
  KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(kFilesToStart));
  std::shared_ptr<LocalAgent> local;
  absl::Status status = UnlessShort([&] {
    KVFERRY_ASSIGN_OR_RETURN(auto loop, Loop::Create());
    local = std::make_shared<LocalAgent>(std::move(settings), std::move(loop));
    return local->Listen();
  });
  if (status.ok()) return local;
  if (local != nullptr) local->Close();
  return status;
}

absl::Status LocalAgent::Listen() {
  KVFERRY_RETURN_IF_ERROR(network_.Listen(ControlHandlers()));
  metrics_.SetExpiry(network_.control().expiry());
  address_ = settings_.advertise;
  if (address_.port == 0) address_.port = network_.control().port();
  if (settings_.http) {
    auto server = ServeProbes(*this, *settings_.http);
    if (!server.ok()) return Annotate("http", server.status());
    http_ = *std::move(server);
    http_address_ = Address{settings_.http->host, http_->port()}.ToString();
  }
  listening_ = true;
  Log(LogLevel::kInfo, "agent ", address_.ToString(), " has started",
      http_ ? ", with HTTP on " : "", http_address_);
  if (settings_.withholds_plain_text) {
    Log(LogLevel::kInfo, kWhyWithheld);
  }
  return absl::OkStatus();
}

transport::Handlers LocalAgent::ControlHandlers() {
  const auto query = [this](auto answer) {
    return [this, answer](
               const Address& caller,
               const std::string& request) -> absl::StatusOr<std::string> {
      if (listening_ && state_) return answer(*this, *state_, caller, request);
      return Unavailable("the agent is starting or closing");
    };
  };
  return {.connect =
              [this](std::unique_ptr<transport::Channel> channel) {
                if (state_) state_->offers.Accept(std::move(channel));
              },
          .ready = [this] { return admission_.ready(); },
          .queries = {{transport::kGetStatusMethod, query(AnswerGetStatus)},
                      {transport::kGetHostMethod, query(AnswerGetHost)},
                      {transport::kLookupMethod, query(AnswerLookup)}}};
}

LocalAgent::LocalAgent(config::Settings settings, std::unique_ptr<Loop> loop)
    : settings_(std::move(settings)), loop_(std::move(loop)) {
  loop_->Post([this] { state_.emplace(environment_, names_); });
  admission_.Observe(
      {.refused = [this](const auto& why) { metrics_.OnRefusal(why); },
       .unready =
           [this] {
             if (!listening_) return;
             Log(LogLevel::kInfo, "agent ", address_.ToString(),
                 " is no longer ready");
             Post([this](LoopState&) {
               network_.control().OnReadinessChanged();
             });
           },
       .draining =
           [this] {
             Post([](LoopState& state) {
               state.offers.source().TakeNoMoreOffers();
             });
           }});
}

void LocalAgent::Close() {
  if (fork_guard_.forked()) return;
  std::call_once(closed_, [this] {
    admission_.CloseAll();
    const auto flushed = std::make_shared<Latch<bool>>();
    Post([flushed](LoopState& state) {
      state.borrows.ReturnAll();
      state.requests.Flush([flushed] { flushed->Set(true); });
    });
    flushed->WaitFor(kFlushTime);
    RunOnLoop([this] { state_.reset(); });
    const std::lock_guard lock(equipment_mutex_);
    equipment_closed_ = true;
    for (auto& [location, equipment] : equipment_) {
      if (equipment.staging) equipment.staging->Deregister();
    }
    RunOnLoop([this] { network_.CloseLinks(); });
    http_.reset();
    // Calls end through the loop, so it stops after them.
    network_.CloseControl();
    loop_->Stop();
    mapper_.Stop();
    for (auto& [location, equipment] : equipment_) {
      equipment.queue->Close();
      if (equipment.staging) equipment.staging->Close();
    }
  });
}

void LocalAgent::RunOnLoop(const std::function<void()>& task) {
  Latch<bool> ran;
  loop_->Post([&] {
    task();
    ran.Set(true);
  });
  ran.WaitFor(kForever);
}

void LocalAgent::Post(Task task) {
  if (fork_guard_.forked()) return;
  loop_->Post([this, task = std::move(task)] {
    if (state_) task(*state_);
  });
}

void LocalAgent::PostOr(
    Task task, const std::function<void(const absl::Status&)>& otherwise) {
  const bool posted = loop_->Post([this, task = std::move(task), otherwise] {
    state_ ? task(*state_) : otherwise(api::AgentClosed());
  });
  if (!posted) otherwise(api::AgentClosed());
}

absl::StatusOr<std::vector<core::Ticket>> LocalAgent::ParseTickets(
    std::span<const std::string> texts) {
  auto tickets = api::ParseTickets(texts, settings_.dial);
  metrics_.OnRefusal(tickets.status());
  return tickets;
}

void LocalAgent::RecordPull(const absl::StatusOr<Report>& result,
                            const std::string& label) {
  metrics_.OnPull(result);
  if (!result.ok()) {
    return Log(LogLevel::kInfo, "a pull failed: ", result.status().message());
  }
  Log(LogLevel::kDebug, "pulled ", result->bytes, " bytes over ",
      result->transport, " in ", result->seconds, " s (", result->mode, ")",
      label.empty() ? "" : Cat(" for ", Quoted(label)));
}

std::string LocalAgent::Metrics() {
  if (fork_guard_.forked()) return "";
  if (!loop_->OnThread()) {
    const auto counted = std::make_shared<Latch<bool>>();
    PostOr(
        [this, counted](LoopState& state) {
          state.offers.Count();
          metrics_.SetExpiry(network_.control().expiry());
          counted->Set(true);
        },
        [counted](const absl::Status&) { counted->Set(true); });
    counted->WaitFor(kCatchUpTime);
  }
  return MetricsNow();
}

std::string LocalAgent::MetricsNow() {
  return metrics_.Text(counters_.Snapshot(), admission_.ready());
}

absl::StatusOr<LocalAgent::Equipment*> LocalAgent::EquipmentFor(
    const Location& location) {
  const std::lock_guard lock(equipment_mutex_);
  if (equipment_closed_) return api::AgentClosed();
  const std::pair key(location.kind, location.ordinal);
  if (!equipment_.contains(key)) {
    KVFERRY_ASSIGN_OR_RETURN(
        const auto device, memory::OpenDevice(location, settings_.copy_threads,
                                              settings_.gpu_sms));
    Equipment& added = equipment_[key];
    const auto& queue = added.queue.emplace(
        *loop_, counters_, device, data::DeviceQueue::Sizes::For(*device));
    const bool host = device->host_accessible();
    if (!host) AddGpu(added.place = gpus_++ % core::kPlaces, location.ordinal);
    if (const int64_t bytes =
            host ? std::min(settings_.staging_bytes, kHostStaging)
                 : settings_.staging_bytes;
        bytes > 0) {
      added.staging.emplace(*loop_, counters_, equipment_.size(), host,
                            queue.sizes().slot,
                            [&queue, location, bytes](auto home) {
                              return memory::AllocateBuffer(
                                  queue.device(), location,
                                  home == data::Staging::kPinned, bytes);
                            });
    }
  }
  Equipment& equipment = equipment_.at(key);
  KVFERRY_RETURN_IF_ERROR(equipment.queue->Reserve());
  return &equipment;
}

void LocalAgent::AddGpu(int place, int ordinal) {
  const std::string address = memory::Gpus::Get().pci(ordinal).value;
  Post([this, place, address, near = CpusNear(address)](LoopState&) {
    network_.ucx().AddGpu(place, address);
    CPU_OR(&near_gpus_, &near_gpus_, &near);
    sched_setaffinity(0, sizeof near_gpus_, &near_gpus_);
  });
}

}  // namespace kvferry::local
