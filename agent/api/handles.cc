#include "agent/api/handles.h"

#include <algorithm>
#include <atomic>

#include <sys/eventfd.h>
#include <stdexcept>
#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry {
namespace api {
namespace {

constexpr size_t kMaxCompletions = 1 << 18;

}  // namespace

void Completions::Add(uint64_t id, Handle handle) {
  const std::lock_guard lock(mutex_);
  by_id_[id] = entries_.emplace(entries_.end(), id, std::move(handle));
  added_.notify_all();
  Signal();
  // A program that has never polled has other ways to know, or no need to.
  if (polled_ || entries_.size() <= kMaxCompletions) return;
  by_id_.erase(entries_.front().first);
  entries_.pop_front();
}

absl::Status Completions::CheckRoom() {
  const std::lock_guard lock(mutex_);
  if (!polled_ || entries_.size() < kMaxCompletions) return absl::OkStatus();
  return Exhausted("the limit of ", kMaxCompletions,
                   " results that finished() has yet to return is reached; "
                   "call it more often");
}

void Completions::Remove(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = by_id_.extract(id)) entries_.erase(entry.mapped());
  Signal();
}

void Completions::Signal() {
  if (!descriptor_.open() ||
      std::exchange(signalled_, !entries_.empty()) == !entries_.empty())
    return;
  eventfd_t count = 1;
  signalled_ ? eventfd_write(descriptor_.fd(), count)
             : eventfd_read(descriptor_.fd(), &count);
}

absl::StatusOr<int> Completions::Descriptor() {
  const std::lock_guard lock(mutex_);
  polled_ = true;
  if (!descriptor_.open()) {
    descriptor_ = File(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!descriptor_.open()) return absl::ErrnoToStatus(errno, "eventfd");
    Signal();
  }
  return descriptor_.fd();
}

std::vector<Handle> Completions::Take(Duration timeout) {
  std::unique_lock lock(mutex_);
  polled_ = true;
  if (timeout > Duration::zero())
    added_.wait_for(lock, timeout, [&] { return !entries_.empty(); });
  std::vector<Handle> handles;
  handles.reserve(entries_.size());
  for (Entry& entry : entries_) handles.push_back(std::move(entry.second));
  entries_.clear();
  by_id_.clear();
  Signal();
  return handles;
}

uint64_t NextHandleId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

absl::Status OfferState::Grow(std::optional<std::span<const int64_t>> pages,
                              int64_t ready_tokens, int ready_layers,
                              Stream stream) const {
  KVFERRY_RETURN_IF_ERROR(fork_guard().Check());
  KVFERRY_ASSIGN_OR_RETURN(core::Growth growth,
                           promise->Grow(pages, ready_tokens, ready_layers));
  if (!promise->grows()) growth.table = nullptr;
  After(stream, [id = id(), key = key, growth](Controls& controls,
                                               const absl::Status& status) {
    if (status.ok()) return controls.Grow(id, key, growth);
    telemetry::Log(telemetry::Level::kWarning,
                   "revoking an offer: ", status.message());
    controls.Revoke(id, key);
  });
  return absl::OkStatus();
}

void OfferState::OnNews(core::OfferNews news) {
  const std::lock_guard lock(mutex_);
  (news == core::OfferNews::kClaimed ? claimed : delivered) = true;
  if (claim_watcher_) std::exchange(claim_watcher_, nullptr)();
}

void OfferState::WatchClaim(std::function<void()> watcher) {
  const std::lock_guard lock(mutex_);
  if (claimed) return watcher();
  claim_watcher_ = std::move(watcher);
}

void PullState::SetLayers(int layers) {
  const std::lock_guard lock(mutex_);
  layers_ = layers;
  if (layer_waiters_ > 0) changed_.notify_all();
  TellWatcher();
}

void PullState::WatchLayers(std::function<void(int)> watcher) {
  const std::lock_guard lock(mutex_);
  layer_watcher_ = std::move(watcher);
  TellWatcher();
}

void PullState::TellWatcher() {
  if (!layer_watcher_ || layers_ == 0) return;

  layer_watcher_(layers_);
}

absl::StatusOr<bool> PullState::WaitLayer(int layer, Duration timeout) {
  const std::vector<int>& layers = geometry_->layers;
  const auto found = std::lower_bound(layers.begin(), layers.end(), layer);
  if (found == layers.end() || *found != layer) {
    return Invalid("this pool has no layer ", layer,
                   "; pass the layer's number in the model");
  }
  std::call_once(layers_wanted_, [this] {
    if (const auto backend = controls()) backend->WantLayers(id());
  });
  std::unique_lock lock(mutex_);
  ++layer_waiters_;
  const bool arrived = changed_.wait_for(lock, timeout, [&] {
    return result_ || layers_ > found - layers.begin();
  });
  --layer_waiters_;
  if (result_ && !result_->ok()) return result_->status();

  return arrived;
}

}  // namespace api

absl::StatusOr<std::string> Ticket(std::string_view issuer,
                                   std::string_view name) {
  KVFERRY_ASSIGN_OR_RETURN(const auto parsed, core::Issuer::Parse(issuer));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("name", name));
  return parsed.Named(name).ToString();
}

Offer::Offer(std::shared_ptr<api::OfferState> state)
    : state_(std::move(state)) {}

const std::string& Offer::ticket() const { return state_->ticket; }
uint64_t Offer::id() const { return state_->id(); }
absl::Status Offer::CheckProcess() const {
  return state_->fork_guard().Check();
}

const std::string& Offer::label() const { return state_->label; }
int64_t Offer::first_token() const { return state_->first_token; }
int64_t Offer::tokens() const { return state_->tokens; }

void Offer::OnDone(std::function<void()> callback) const {
  if (CheckProcess().ok()) state_->OnDone(std::move(callback));
}

bool Offer::Done() const { return state_->Done(); }
OfferEnd Offer::Wait() const {
  if (const absl::Status status = CheckProcess(); !status.ok()) {
    throw std::logic_error(std::string(status.message()));
  }
  return *WaitFor(absl::InfiniteDuration());
}

std::optional<OfferEnd> Offer::WaitFor(absl::Duration timeout) const {
  if (state_->fork_guard().forked()) return std::nullopt;
  return state_->WaitFor(Bounded(timeout));
}

void Offer::Revoke() const {
  if (const auto controls = state_->controls()) {
    controls->Revoke(id(), state_->key);
  }
}

absl::Status Offer::MarkReady(int layers, Stream stream) const {
  return state_->Grow(std::nullopt, 0, layers,
                      stream ? stream : state_->default_stream);
}

absl::Status Offer::Extend(std::span<const int64_t> pages, int64_t ready_tokens,
                           Stream stream) const {
  if (!state_->promise->grows()) {
    return Invalid("this offer cannot be extended; make it with ready_tokens");
  }
  return state_->Grow(pages, ready_tokens, 0,
                      stream ? stream : state_->default_stream);
}

bool Offer::Claimed() const { return state_->claimed; }
bool Offer::Delivered() const { return state_->delivered && Done(); }

Transfer::Transfer(std::shared_ptr<api::PullState> state)
    : state_(std::move(state)) {}

uint64_t Transfer::id() const { return state_->id(); }
absl::Status Transfer::CheckProcess() const {
  return state_->fork_guard().Check();
}

const std::string& Transfer::label() const { return state_->label; }

void Transfer::OnDone(std::function<void()> callback) const {
  if (CheckProcess().ok()) state_->OnDone(std::move(callback));
}

bool Transfer::Done() const { return state_->Done(); }

absl::StatusOr<Report> Transfer::Wait() const {
  return *WaitFor(absl::InfiniteDuration());
}

std::optional<absl::StatusOr<Report>> Transfer::WaitFor(
    absl::Duration timeout) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  return state_->WaitFor(Bounded(timeout));
}

absl::StatusOr<bool> Transfer::WaitLayer(int layer,
                                         absl::Duration timeout) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  return state_->WaitLayer(layer, Bounded(timeout));
}

void Transfer::Cancel() const {
  if (const auto controls = state_->controls()) controls->Cancel(id());
}

}  // namespace kvferry
