#include "agent/transport/ucx/getter.h"

#include <algorithm>
#include <utility>

#include "agent/base/status.h"
#include "agent/telemetry/log.h"
#include "agent/transport/ucx/context.h"

namespace kvferry::transport {
namespace {

// A quarter of UCX's send queue, which leaves room for frames.
constexpr int kGetsAtOnce = 64;
// The NIC gives up on a dead peer by itself. It retries a message to a frozen
// one for ever, though, and gets wait behind that message.
// The seconds are counted one by one, so that a pause of this process is not
// blamed on the peer.
constexpr int kQuietSecondsToSever = 3;
constexpr size_t kMaxKeyBytes = 1024;

void OnGetEnded(void* request, ucs_status_t status, void* posted) {
  if (request != nullptr) ucp_request_free(request);
  GetWindow::OnEnded(
      static_cast<GetWindow::Posted*>(posted),
      status == UCS_OK ? absl::OkStatus() : UcxError("read the peer", status));
}

}  // namespace

struct Getter::Keys {
  Keys() = default;
  Keys(const Keys&) = delete;
  ~Keys() { std::ranges::for_each(unpacked, ucp_rkey_destroy); }

  std::shared_ptr<UcxLink> link;  // They lie in its worker's memory.
  std::vector<ucp_rkey_h> unpacked;
};

absl::StatusOr<std::shared_ptr<Getter>> Getter::Create(
    Executor& loop, std::shared_ptr<UcxLink> link) {
  KVFERRY_ASSIGN_OR_RETURN(Rails lanes, Rails::Of(link->endpoint()));
  telemetry::Log(telemetry::Level::kInfo, "rdma lanes: ", lanes.names);
  if (!lanes.reads) {
    return Unavailable("UCX would emulate gets over ", lanes.names);
  }
  return std::make_shared<Getter>(loop, std::move(link), std::move(lanes));
}

Getter::Getter(Executor& loop, std::shared_ptr<UcxLink> link, Rails lanes)
    : loop_(loop),
      link_(std::move(link)),
      lanes_(std::move(lanes)),
      window_(kGetsAtOnce),
      watchdog_(loop, [this] { Watch(); }) {}

absl::StatusOr<std::shared_ptr<const Getter::Keys>> Getter::Import(
    const std::vector<SpanKey>& keys) const {
  if (link_->endpoint() == nullptr) return Unavailable("the link is broken");
  if (!RegisteredWith(lanes_.remote_domains, keys)) {
    return Refused("the source's NICs cannot reach its memory; for a GPU's, ",
                   "it needs GPUDirect");
  }
  auto imported = std::make_shared<Keys>();
  imported->link = link_;
  for (const SpanKey& key : keys) {
    if (key.packed.size() > kMaxKeyBytes) return Invalid("a key is too long");
    // UCX takes no length, so a cut key must run into zeros.
    const std::string padded = key.packed + std::string(kMaxKeyBytes, '\0');
    ucp_rkey_h unpacked = nullptr;
    const ucs_status_t status =
        ucp_ep_rkey_unpack(link_->endpoint(), padded.data(), &unpacked);
    if (status != UCS_OK) return UcxError("unpack a key", status);
    imported->unpacked.push_back(unpacked);
  }
  return imported;
}

absl::Status Getter::CheckDestination(const Registered& registered) const {
  if (RegisteredWith(lanes_.local_domains, registered.keys)) return {};
  return Refused("this host's NICs cannot reach the destination's memory; for ",
                 "a GPU's, they need GPUDirect");
}

void Getter::Read(const std::shared_ptr<const Keys>& from, const Registered& to,
                  std::vector<Get> gets, std::function<bool()> wanted,
                  std::function<void(const absl::Status&)> done) {
  auto post = [this, from, &to](const Get& get, GetWindow::Posted* posted) {
    ucp_request_param_t param = {};
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                         UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMH;
    param.cb.send = OnGetEnded;
    param.user_data = posted;
    param.memh = to.handles[get.to_span];
    void* request = ucp_get_nbx(link_->endpoint(), get.to, get.bytes, get.from,
                                from->unpacked[get.from_span], &param);
    if (!UCS_PTR_IS_PTR(request)) {
      OnGetEnded(nullptr, UCS_PTR_STATUS(request), posted);
    }
  };
  // This runs inside the worker, so what holds the worker moves to the loop.
  auto ended = [self = shared_from_this(), from,
                done = std::move(done)](const absl::Status& status) mutable {
    Executor& loop = self->loop_;
    loop.Post([self = std::move(self), from, done = std::move(done), status] {
      if (!status.ok() && !absl::IsCancelled(status)) self->Fail(status);
      done(status);
    });
  };
  window_.Add(
      {std::move(gets), std::move(post), std::move(wanted), std::move(ended)});
  loop_.Wake(link_->poller());
  if (!watchdog_.set()) watchdog_.SetAfter(std::chrono::seconds(1));
}

void Getter::Close() {
  link_->Detach();
  const absl::Status why = Unavailable("the session has ended");
  window_.busy() ? Fail(why) : window_.Fail(why);
}

void Getter::Fail(const absl::Status& why) {
  window_.Fail(why);
  link_->Sever(why);
}

void Getter::Watch() {
  const bool quiet =
      std::exchange(ended_before_, window_.ended()) == window_.ended();
  quiet_seconds_ = quiet && window_.busy() ? quiet_seconds_ + 1 : 0;
  if (quiet_seconds_ >= kQuietSecondsToSever) {
    Fail(Unavailable("no one-sided read has ended for ", quiet_seconds_, " s"));
  } else if (window_.busy()) {
    watchdog_.SetAfter(std::chrono::seconds(1));
  }
}

}  // namespace kvferry::transport
