#include "agent/sidecar/attachment.h"

#include "agent/base/refusal.h"
#include "agent/base/shortage.h"
#include "agent/memory/gpus.h"
#include "agent/memory/sharing.h"
#include "agent/sidecar/socket.h"
#include "agent/telemetry/log.h"

namespace kvferry::sidecar {
namespace {

constexpr std::chrono::seconds kAttachTime{10};
// The sidecar may have to start CUDA first.
constexpr std::chrono::seconds kRegisterTime{60};
constexpr std::chrono::seconds kRegisterAgain{1};

// `Answer` is a Status, or a StatusOr.
template <typename Answer>
Answer Await(Latch<Answer>& answer, const Clock& clock, Duration timeout,
             const Interrupted& interrupted) {
  const Time deadline = clock.Now() + timeout;
  absl::Status why = absl::DeadlineExceededError(
      Cat("the sidecar gave no answer in ", Seconds(timeout),
          " s; see whether it is stopped"));
  const auto reply = answer.WaitUnless([&] {
    if (!interrupted || !interrupted()) return clock.Now() >= deadline;
    why = absl::CancelledError("the call was interrupted");
    return true;
  });
  return reply.value_or(why);
}

}  // namespace

absl::StatusOr<core::Issuer> SidecarPool::issuer() const {
  const std::lock_guard lock(mutex_);
  return issuer_;
}

void SidecarPool::SetIssuer(absl::StatusOr<core::Issuer> issuer) {
  const std::lock_guard lock(mutex_);
  if (issuer.ok())
    issuer_text_ = &issuer_texts_.emplace_back(issuer->ToString());
  if (!issuer.ok() && !issuer_texts_.empty() &&
      !absl::IsUnavailable(issuer.status()) &&
      issuer.status() != issuer_.status()) {
    telemetry::Log(telemetry::Level::kWarning,
                   "cannot register a pool again: ", issuer.status().message());
  }
  issuer_ = std::move(issuer);
  first_answer_.Set(issuer_.status());
}

bool SidecarPool::on_gpu() const { return !held_.empty(); }

Attachment::Attachment(const std::string& path, std::optional<uid_t> trusted)
    : client(path, {[this](const auto& welcome) { OnAttached(welcome); },
                    [this] { OnDetached(); },
                    [path, trusted](const File& socket) {
                      return CheckListener(socket, path, trusted);
                    }}) {}

absl::Status Attachment::Start() {
  absl::Status status =
      UnlessShort([this] { return client.Start(kAttachTime); });
  if (!status.ok()) client.Close();
  return status;
}

void Attachment::Close() {
  admission.CloseAll();
  std::unique_lock lock(mutex_);
  const auto registering = pools_;
  lock.unlock();
  for (const auto& [id, pool] : registering) Withdraw(id);
  lock.lock();
  const auto withdrawn = withdrawn_;
  lock.unlock();
  for (const auto& pool : withdrawn) pool->AwaitUnmapped();
  client.Close();
  const std::lock_guard devices_lock(devices_mutex_);
  devices_closed_ = true;
  devices_.clear();
}

void Attachment::OnAttached(const wire::Welcome& welcome) {
  admission.SetLimits(
      {.offers = welcome.max_offers(), .pulls = welcome.max_pulls()});
  if (welcome.max_names() > 0) names.SetLimit(welcome.max_names());
  Terms terms{welcome, {.beyond_loopback = !welcome.loopback_only()}};
  if (welcome.restricts_peers()) {
    const std::vector<std::string> entries(welcome.allow_peers().begin(),
                                           welcome.allow_peers().end());
    // The sidecar checks too, so one that cannot be read here does no harm.
    if (auto list = config::AllowList::Parse(entries); list.ok()) {
      terms.dial.allowed = *std::move(list);
    }
  }
  const std::lock_guard lock(mutex_);
  latest_terms_ = &terms_.emplace_back(std::move(terms));
  for (const auto& [id, pool] : pools_) {
    if (const auto status = Introduce(pool); !status.ok()) {
      pool->SetIssuer(status);
    }
  }
  for (const wire::Command& command : std::exchange(for_next_sidecar_, {})) {
    client.Send(command).IgnoreError();
  }
}

void Attachment::OnDetached() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, pool] : pools_) {
    pool->SetIssuer(Unavailable(
        "the sidecar is down; this pool is registered again when it is back"));
  }
}

absl::Status Attachment::Introduce(const std::shared_ptr<SidecarPool>& pool) {
  pool->introduced_ = clock.Now();
  wire::Command command = pool->command_;
  command.set_id(api::NextHandleId());
  KVFERRY_ASSIGN_OR_RETURN(
      Files files,
      OpenMemory(command.register_pool().memory(), memory::Access::kOwner));
  absl::Status sent = client.Send(
      command,
      [pool](const absl::Status& status, const wire::Event& event,
             const auto&) {
        pool->SetIssuer(status.ok() ? core::Issuer::Parse(event.issuer())
                                    : status);
      },
      std::move(files));
  for (const auto& [label, publish] : pool->labels_)
    sent.Update(client.Send(publish));
  return sent;
}

absl::Status Attachment::Publish(SidecarPool& pool, const std::string& label) {
  wire::Command command;
  command.set_target(pool.command_.target());
  command.set_publish(label);
  KVFERRY_RETURN_IF_ERROR(Ask(command, kRegisterTime).status());
  const std::lock_guard lock(mutex_);
  pool.labels_[label] = std::move(command);
  return absl::OkStatus();
}

absl::Status Attachment::Register(const std::shared_ptr<SidecarPool>& pool,
                                  const Interrupted& interrupted) {
  const uint64_t id = pool->command_.target();
  {
    const std::lock_guard lock(mutex_);
    KVFERRY_RETURN_IF_ERROR(Introduce(pool));
    pools_[id] = pool;
  }
  absl::Status status =
      Await(pool->first_answer_, clock, kRegisterTime, interrupted);
  if (!status.ok()) Withdraw(id);
  return status;
}

void Attachment::Withdraw(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto entry = pools_.extract(id);
  if (entry.empty()) return;
  const std::shared_ptr<SidecarPool>& pool = entry.mapped();
  wire::Command command;
  command.set_id(api::NextHandleId());
  command.set_target(id);
  command.mutable_close_pool();
  // A memfd outlives its owner, so only GPU memory waits for the answer.
  const bool waits = pool->on_gpu();
  const absl::Status sent = client.Send(
      command, [pool](const absl::Status&, const wire::Event&, const auto&) {
        pool->held_.clear();
        pool->unmapped_.Set(true);
      });
  // The caller's own references to the memory outlast this call.
  if (!sent.ok()) pool->held_.clear();
  if (!sent.ok() || !waits) return pool->unmapped_.Set(true);
  std::erase_if(withdrawn_, [](const auto& earlier) {
    return earlier->unmapped_.WaitFor({}).has_value();
  });
  withdrawn_.push_back(pool);
}

absl::StatusOr<core::Issuer> Attachment::IssuerOf(
    const std::shared_ptr<SidecarPool>& pool) {
  auto issuer = pool->issuer();
  if (issuer.ok() || absl::IsUnavailable(issuer.status())) return issuer;
  const std::lock_guard lock(mutex_);
  if (clock.Now() >= pool->introduced_ + kRegisterAgain) {
    Introduce(pool).IgnoreError();
  }
  return Unavailable("the pool is not yet registered with the new sidecar: ",
                     issuer.status().message());
}

void Attachment::SendToNextSidecar(wire::Command command) {
  const std::lock_guard lock(mutex_);
  for_next_sidecar_.push_back(std::move(command));
}

absl::Status Attachment::Counted(absl::Status status) {
  const auto reason = RefusalOf(status);
  // The others here are calls on what has closed.
  if (reason && reason != Refusal::kOther) {
    wire::Command command;
    command.set_refused(std::string(kRefusalNames[static_cast<int>(*reason)]));
    client.Send(command).IgnoreError();
  }
  return status;
}

absl::StatusOr<Attachment::Reply> Attachment::Ask(
    wire::Command command, Duration timeout, const Interrupted& interrupted) {
  if (command.id() == 0) command.set_id(api::NextHandleId());
  const auto latch = std::make_shared<Latch<absl::StatusOr<Reply>>>();
  KVFERRY_RETURN_IF_ERROR(
      client.Send(command, [latch](const absl::Status& status,
                                   const wire::Event& event, Files files) {
        if (!status.ok()) return latch->Set(status);
        latch->Set(Reply{event, std::make_shared<Files>(std::move(files))});
      }));
  return Await(*latch, clock, timeout, interrupted);
}

absl::StatusOr<std::weak_ptr<device::Device>> Attachment::DeviceFor(
    const Location& location) {
  const std::lock_guard lock(devices_mutex_);
  if (devices_closed_) return api::AgentClosed();
  auto& device = devices_[{location.kind, location.ordinal}];
  if (device != nullptr) return device;
  KVFERRY_ASSIGN_OR_RETURN(
      device, memory::OpenDevice(location, AgentOptions().copy_threads));
  return device;
}

}  // namespace kvferry::sidecar
