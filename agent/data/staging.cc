#include "agent/data/staging.h"

#include "agent/base/status.h"
#include "agent/memory/gpus.h"
#include "agent/telemetry/log.h"

namespace kvferry::data {

std::shared_ptr<transport::NicRegistration> RegistrationFor(
    std::string otherwise, std::vector<std::span<std::byte>> spans,
    const Location& location) {
  transport::InContext gpu;
  if (location.kind != Location::Kind::kHost)
    gpu = std::bind_front(memory::Gpus::Get().with_context, location.ordinal);
  return std::make_shared<transport::NicRegistration>(
      std::move(otherwise), std::move(spans), std::move(gpu));
}

void Staging::Reserve(Home home) {
  const std::lock_guard reserving(reserving_);
  if (Find(home) != nullptr) return;
  auto buffer = allocate_(home);
  if (!buffer.ok()) {
    return telemetry::Log(host_ ? LogLevel::kInfo : LogLevel::kWarning,
                          "pages will stream instead of being staged: ",
                          buffer.status().message(), "; lower staging_bytes");
  }
  const bool on_gpu = buffer->location.kind != Location::Kind::kHost;
  auto nics = RegistrationFor(
      on_gpu ? "staging will use pinned host memory"
             : "pages will stream over rdma instead of being staged",
      {buffer->bytes}, buffer->location);
  const std::lock_guard lock(mutex_);
  counted_[home].emplace(counters_, telemetry::Counter::kStagingBytes,
                         buffer->bytes.size());
  slots_[home] =
      std::make_shared<Slots>(executor_, 2 * number_ + home + 1,
                              *std::move(buffer), slot_bytes_, std::move(nics));
}

std::shared_ptr<Slots> Staging::Find(Home home) const {
  const std::lock_guard lock(mutex_);
  return slots_[home];
}

std::shared_ptr<Slots> Staging::Mappable() {
  if (const Time now = executor_.clock().Now(); host_ && now >= next_try_) {
    next_try_ = now + std::chrono::seconds(2);
    Reserve(kOwn);
  }
  const auto slots = Find(kOwn);
  return slots != nullptr && slots->buffer().shared ? slots : nullptr;
}

std::shared_ptr<Slots> Staging::ForNics(
    const std::shared_ptr<transport::UcxContext>& context, uint64_t domains) {
  if (host_) Mappable();
  for (const Home home : {kOwn, kPinned}) {
    auto slots = Find(home);
    if (slots == nullptr) continue;
    const auto registered = slots->nics().For(context);
    if (registered.ok() && *registered == nullptr) return nullptr;
    if (registered.ok() && RegisteredWith(domains, (*registered)->keys))
      return slots;
  }
  if (!host_) Pinned();
  return nullptr;
}

std::shared_ptr<Slots> Staging::Pinned() {
  auto slots = Find(kPinned);
  if (slots == nullptr && !std::exchange(pinning_, true))
    background_.Run([this] { Reserve(kPinned); });
  return slots;
}

void Staging::Deregister() {
  background_.Stop();
  for (const Home home : {kOwn, kPinned}) {
    if (const auto slots = Find(home)) slots->nics().Close();
  }
}

void Staging::Close() {
  for (const Home home : {kOwn, kPinned}) {
    if (const auto slots = std::exchange(slots_[home], nullptr)) slots->Close();
    counted_[home].reset();
  }
}

}  // namespace kvferry::data
