#include "agent/runtime/engine.h"

#include "agent/base/status.h"
#include "agent/runtime/devices.h"

namespace kvferry::runtime {
namespace {

// For queued releases to be answered when the agent closes.
constexpr std::chrono::seconds kFlushTime{1};

}  // namespace

absl::StatusOr<std::shared_ptr<Engine>> Engine::Start(Settings settings) {
  KVFERRY_ASSIGN_OR_RETURN(auto loop, Loop::Create());
  auto engine = std::make_shared<Engine>(std::move(settings), std::move(loop));
  Context& context = engine->context_;
  auto control = control::ControlPlane::Create(
      context.settings.listen, context.settings.tls, *context.loop,
      [self = engine.get()](std::unique_ptr<control::Channel> channel) {
        if (self->parts_) self->parts_->serving.Accept(std::move(channel));
      });
  if (!control.ok()) {
    engine->Close();
    return control.status();
  }
  context.control = *std::move(control);
  engine->address_ = context.settings.advertise;
  if (engine->address_.port == 0)
    engine->address_.port = context.control->port();
  return engine;
}

Engine::Engine(Settings settings, std::unique_ptr<Loop> loop)
    : context_(std::move(settings), std::move(loop)),
      activity_(context_.settings.limits, context_.counters),
      completions_(std::make_shared<Completions>()) {
  context_.loop->Post([this] { parts_.emplace(context_); });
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

absl::StatusOr<Copier*> Engine::CopierFor(const Location& location) {
  const std::lock_guard lock(copiers_mutex_);
  if (copiers_closed_) return AgentClosed();
  const std::pair key(location.kind, location.ordinal);
  if (const auto found = copiers_.find(key); found != copiers_.end()) {
    KVFERRY_RETURN_IF_ERROR(found->second.Reserve());
    return &found->second;
  }
  std::shared_ptr<device::Device> device = context_.host_device;
  if (location.kind != Location::Kind::kHost) {
    auto gpu = Gpus::Get().create(location.ordinal, {});
    if (!gpu.ok()) return Refused("cannot use GPU memory: ", gpu.error);
    device = std::move(gpu.value);
  }
  Copier& copier =
      copiers_.try_emplace(key, context_, std::move(device)).first->second;
  KVFERRY_RETURN_IF_ERROR(copier.Reserve());
  return &copier;
}

}  // namespace kvferry::runtime
