#include "agent/transport/ucx/ucx.h"
#include "agent/telemetry/log.h"

#include <openssl/crypto.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "agent/base/keep.h"
#include "agent/base/random.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/transport/ucx/attach_guard.h"
#include "agent/transport/ucx/context.h"
#include "agent/transport/ucx/log.h"
#include "agent/transport/ucx/nic_registration.h"
#include "agent/transport/ucx/nics.h"
#include "agent/transport/ucx/rails.h"
#include "agent/transport/ucx/send.h"

namespace kvferry::transport {
namespace {

using Secret = std::array<char, 16>;

enum MessageId : unsigned { kFrame, kChunk };

constexpr size_t kMaxAddressBytes = 4096;
// One chunk is packed while the last is still leaving.
constexpr int kMaxChunksLeaving = 2;
// What a queued message counts for beyond its bytes. A full load of releases
// must still fit under kMaxQueuedBytes.
constexpr size_t kSendOverhead = 128;

std::unique_ptr<UcxSend> Framed(std::string frame) {
  auto send = std::make_unique<UcxSend>();
  send->bytes = frame.size();
  send->frame = std::move(frame);
  return send;
}

class WorkerLink final : public UcxLink, private Loop::Poller {
 public:
  WorkerLink(std::shared_ptr<UcxContext> context, Loop& loop,
             telemetry::Counters& counters,
             std::shared_ptr<Background> background = nullptr)
      : context_(std::move(context)),
        loop_(loop),
        counters_(counters),
        background_(std::move(background)) {}

  // On any thread, once it has left the loop.
  ~WorkerLink() override {
    LeaveLoop();
    if (worker_ != nullptr) ucp_worker_destroy(worker_);
  }

  // Destroys a shm link once no peer is mapping it, which a frozen one may be
  // until after the agent has ended.
  static void Retire(WorkerLink* link) {
    link->LeaveLoop();
    link->spare_.clear();
    for (auto& [request, send] : link->leaving_) send->staging.reset();
    KeepWhile([kept = std::shared_ptr<WorkerLink>(link)] {
      return !kept->guard_.Close();
    });
  }

  void JoinLoop(Receiver& receiver) {
    receiver_ = &receiver;
    on_loop_ = true;
    loop_.Watch(this, fd_);
    loop_.Wake(this);
  }

  void LeaveLoop() {
    joining_.reset();
    receiver_ = nullptr;
    if (!std::exchange(on_loop_, false)) return;
    loop_.Unwatch(fd_);
    loop_.Remove(this);
  }

  // On any thread.
  absl::Status Start() {
    KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(kFilesForUcx));
    KVFERRY_RETURN_IF_ERROR(CheckRoomForThreads(1));
    const CloseOnExec private_files;
    const ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h worker = nullptr;
    ucs_status_t status =
        ucp_worker_create(context_->handle(), &params, &worker);
    if (status != UCS_OK) return UcxError("make a worker", status);
    worker_ = worker;
    KVFERRY_RETURN_IF_ERROR(Handle<kFrame>());
    KVFERRY_RETURN_IF_ERROR(Handle<kChunk>());

    ucp_address_t* address = nullptr;
    size_t length = 0;
    status = ucp_worker_get_address(worker_, &address, &length);
    if (status != UCS_OK) return UcxError("give its address", status);
    const auto secret = Random<Secret>();
    local_ = {{reinterpret_cast<const char*>(address), length},
              {secret.begin(), secret.end()},
              tuning().segment_bytes,
              context_->nics};
    ucp_worker_release_address(worker_, address);

    status = ucp_worker_get_efd(worker_, &fd_);
    if (status != UCS_OK) return UcxError("give a descriptor", status);
    return tuning().verbs ? absl::OkStatus() : guard_.Raise(local_);
  }

  const Endpoint& local() const override { return local_; }
  Flow flow() const override { return tuning().flow; }

  // Making queue pairs is slow, so the worker leaves the loop for that.
  void Join(const Endpoint& remote,
            const std::function<void(const absl::Status&)>& done) override {
    if (background_ == nullptr || receiver_ == nullptr) {
      loop_.Wake(this);
      return done(Connect(remote));
    }
    Receiver* receiver = receiver_;
    LeaveLoop();
    joining_ = std::make_shared<bool>();
    // The link is destroyed on that thread, and so after this.
    background_->Run(
        [this, remote, done, receiver, wanted = std::weak_ptr(joining_)] {
          loop_.Post([this, done, receiver, wanted, status = Connect(remote)] {
            if (wanted.expired()) return;
            JoinLoop(*receiver);
            done(status);
          });
        });
  }

  absl::Status Connect(const Endpoint& remote) override {
    if (!tuning().verbs && !remote.guard)
      return Refused("the two sides' shm differs; upgrade kvferry on both");
    if (remote.segment_bytes != local_.segment_bytes) {
      return Refused("the two sides use UCX segments of ", remote.segment_bytes,
                     " and ", local_.segment_bytes, " bytes");
    }
    if (remote.secret.size() != sizeof(Secret) || remote.address.empty() ||
        remote.address.size() > kMaxAddressBytes) {
      return Invalid("the peer's UCX address or secret is malformed");
    }
    remote_secret_ = remote.secret;
    File held;
    if (!tuning().verbs && remote.guard) {
      KVFERRY_ASSIGN_OR_RETURN(held, AttachGuard::Hold(*remote.guard));
    }
    // UCX takes no length, so a cut address must run into zeros.
    std::string padded = remote.address;
    padded.resize(padded.size() + (1 << 16));
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = reinterpret_cast<const ucp_address_t*>(padded.data())};
    // Asking for this over shared memory would quietly turn that off. The
    // control connection notices such a peer's death, and sooner.
    if (tuning().verbs) {
      params.field_mask |=
          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
      params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
      params.err_handler = {[](void* self, ucp_ep_h, ucs_status_t status) {
                              static_cast<WorkerLink*>(self)->Break(
                                  UcxError("keep its connection", status));
                            },
                            this};
    }
    const CloseOnExec private_files;
    ucp_ep_h endpoint = nullptr;
    const ucs_status_t status = ucp_ep_create(worker_, &params, &endpoint);
    if (status != UCS_OK) return UcxError("reach the peer", status);
    endpoint_ = endpoint;
    if (!tuning().verbs) {
      // UCX maps the peer's buffers for the first message, so that is sent
      // while the guard is held. With no secret, it is not heard.
      static constexpr Secret kNone = {};
      Send(kFrame, Framed("?"), kNone.data());
      return broken_;
    }
    KVFERRY_ASSIGN_OR_RETURN(const Rails lanes, Rails::Of(endpoint_));
    local_domains_ = lanes.local_domains;
    return absl::OkStatus();
  }

  const std::shared_ptr<UcxContext>& context() const override {
    return context_;
  }
  ucp_ep* endpoint() const override { return endpoint_; }
  uint64_t local_domains() const override { return local_domains_; }
  Loop::Poller* poller() override { return this; }
  void Detach() override { receiver_ = nullptr; }

  void Sever(const absl::Status& why) override {
    Break(why);
    if (endpoint_ == nullptr) return;
    ucp_request_param_t param = {};
    param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = UCP_EP_CLOSE_FLAG_FORCE;
    void* request = ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &param);
    if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
    loop_.Wake(this);
  }

  void SendFrame(std::string frame) override {
    Send(kFrame, Framed(std::move(frame)), remote_secret_.data());
  }

  bool Writable() const override {
    return broken_.ok() && chunks_leaving_ < kMaxChunksLeaving;
  }

  void SendChunk(size_t bytes, Fill fill) override {
    auto send = std::make_unique<UcxSend>();
    bytes += UcxSend::kSlack;
    send->bytes = bytes;
    send->fill.emplace(fill);
    if (spare_.empty()) {
      const absl::Status allocated = UnlessShort([&] {
        send->staging = std::make_unique<Staging>(
            flow().chunk_bytes + UcxSend::kSlack, counters_);
        return absl::OkStatus();
      });
      if (!allocated.ok()) return Break(allocated);
    } else {
      send->staging = std::move(spare_.back());
      spare_.pop_back();
    }
    Send(kChunk, std::move(send), remote_secret_.data());
  }

 private:
  const UcxContext::Tuning& tuning() const { return context_->tuning(); }

  template <MessageId id>
  absl::Status Handle() {
    const ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                      UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .cb =
            [](void* self, const void* header, size_t header_bytes, void* data,
               size_t bytes, const ucp_am_recv_param_t* how) {
              if ((how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
                static_cast<WorkerLink*>(self)->Receive(
                    id, {static_cast<const char*>(header), header_bytes}, data,
                    bytes);
              }
              return UCS_OK;
            },
        .arg = this};
    const ucs_status_t status = ucp_worker_set_am_recv_handler(worker_, &param);
    return status == UCS_OK ? absl::OkStatus()
                            : UcxError("set a handler", status);
  }

  void Receive(MessageId id, std::string_view secret, const void* data,
               size_t bytes) {
    if (receiver_ == nullptr || secret.size() != sizeof(Secret) ||
        CRYPTO_memcmp(secret.data(), local_.secret.data(), sizeof(Secret)) !=
            0) {
      return;
    }
    guard_.OnHeard();
    if (bytes > kMaxFrameBytes) {
      Break(Exhausted("a message has ", bytes, " bytes; the limit is ",
                      kMaxFrameBytes));
    } else if (id == kFrame) {
      receiver_->OnFrame({static_cast<const char*>(data), bytes});
    } else {
      receiver_->OnChunk(
          UcxSend::ChunkIn({static_cast<const std::byte*>(data), bytes}));
    }
  }

  // UCX may read `secret` later.
  void Send(MessageId id, std::unique_ptr<UcxSend> send, const char* secret) {
    if (!broken_.ok() || endpoint_ == nullptr) return Recycle(*send);
    loop_.Wake(this);
    ucp_request_param_t param = {};
    param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS |
                         UCP_OP_ATTR_FIELD_USER_DATA |
                         UCP_OP_ATTR_FIELD_DATATYPE |
                         UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    param.flags = UCP_AM_SEND_FLAG_EAGER;
    param.cb.send = [](void* request, ucs_status_t status, void* self) {
      static_cast<WorkerLink*>(self)->OnSent(request, status);
    };
    param.datatype = UcxSend::FillingType();
    param.user_data = this;
    param.memory_type = UCS_MEMORY_TYPE_HOST;
    void* request = ucp_am_send_nbx(endpoint_, id, secret, sizeof(Secret),
                                    send.get(), 1, &param);
    if (!UCS_PTR_IS_PTR(request)) {
      Recycle(*send);
      if (request != nullptr) Break(UcxError("send", UCS_PTR_STATUS(request)));
      return;
    }
    // UCX will want the bytes later, when the pages may be another request's.
    send->Stage();
    chunks_leaving_ += id == kChunk;
    queued_bytes_ += send->bytes + kSendOverhead;
    leaving_[request] = std::move(send);
    if (queued_bytes_ > kMaxQueuedBytes) {
      Break(Exhausted("the peer leaves its messages unread"));
    }
  }

  void OnSent(void* request, ucs_status_t status) {
    if (const auto sent = leaving_.extract(request)) {
      chunks_leaving_ -= sent.mapped()->staging != nullptr;
      queued_bytes_ -= sent.mapped()->bytes + kSendOverhead;
      Recycle(*sent.mapped());
    }
    ucp_request_free(request);
    if (status != UCS_OK) Break(UcxError("send", status));
    if (receiver_ != nullptr) receiver_->OnWritable();
  }

  void Recycle(UcxSend& send) {
    if (send.staging != nullptr) spare_.push_back(std::move(send.staging));
  }

  // The receiver hears of it from Poll, outside any call of its own.
  void Break(const absl::Status& why) {
    broken_.Update(why);
    if (receiver_ != nullptr) loop_.Wake(this);
  }

  // On shm, the peer's first message would have UCX connect with no guard.
  bool TooEarly() const { return !tuning().verbs && endpoint_ == nullptr; }

  bool Poll() override {
    if (TooEarly()) return false;
    // Gets end only while the worker is polled.
    if (receiver_ == nullptr && !tuning().verbs) return false;
    const bool worked = ucp_worker_progress(worker_) > 0;
    if (!broken_.ok() && receiver_ != nullptr)
      std::exchange(receiver_, nullptr)->OnBroken(broken_);
    return worked;
  }

  bool Arm() override {
    if (TooEarly()) return true;
    const ucs_status_t status = ucp_worker_arm(worker_);
    if (status != UCS_OK && status != UCS_ERR_BUSY) {
      broken_.Update(UcxError("sleep", status));
    }
    return status == UCS_OK;
  }

  const std::shared_ptr<UcxContext> context_;
  Loop& loop_;
  telemetry::Counters& counters_;
  const std::shared_ptr<Background> background_;  // Only for rdma.
  std::shared_ptr<bool> joining_;
  Receiver* receiver_ = nullptr;
  bool on_loop_ = false;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  uint64_t local_domains_ = 0;
  int fd_ = -1;
  Endpoint local_;
  std::string remote_secret_;
  AttachGuard guard_;
  absl::Status broken_;
  absl::flat_hash_map<void*, std::unique_ptr<UcxSend>> leaving_;
  int chunks_leaving_ = 0;
  size_t queued_bytes_ = 0;
  std::vector<std::unique_ptr<Staging>> spare_;
};

// The background thread will destroy it.
absl::StatusOr<std::shared_ptr<WorkerLink>> StartRdmaLink(
    absl::StatusOr<std::shared_ptr<UcxContext>> context, Loop& loop,
    telemetry::Counters& counters, std::shared_ptr<Background> background) {
  KVFERRY_RETURN_IF_ERROR(context.status());
  KVFERRY_RETURN_IF_ERROR(CheckRoomForWorker(*context));
  auto link = std::make_unique<WorkerLink>(*std::move(context), loop, counters,
                                           background);
  KVFERRY_RETURN_IF_ERROR(link->Start());
  return std::shared_ptr<WorkerLink>(
      link.release(), [background = std::move(background)](WorkerLink* ended) {
        ended->LeaveLoop();
        background->Run([ended] { delete ended; });
      });
}

}  // namespace

void Ucx::Open(Transport kind, const std::shared_ptr<Link::Receiver>& receiver,
               Side side, const NicChoice& nics, Opened opened) {
  CaptureUcxLog();
  if (kind == Transport::kShm) return opened(OpenShm(*receiver));
  if (!HasRdmaDevice()) return opened(Unavailable(kNoRdmaDevice));
  OpenRdma(receiver, side, nics, std::move(opened));
}

absl::StatusOr<std::shared_ptr<UcxLink>> Ucx::OpenShm(
    Link::Receiver& receiver) {
  if (shm_context_ == nullptr) {
    KVFERRY_ASSIGN_OR_RETURN(shm_context_, UcxContext::CreateShm());
  }
  std::shared_ptr<WorkerLink> link(
      new WorkerLink(shm_context_, loop_, counters_), WorkerLink::Retire);
  KVFERRY_RETURN_IF_ERROR(link->Start());
  link->JoinLoop(receiver);
  return link;
}

void Ucx::OpenRdma(std::weak_ptr<Link::Receiver> receiver, Side side,
                   const NicChoice& choice, Opened opened) {
  const auto gpu = gpus_.find(choice.place);
  const char* nics = std::getenv("UCX_NET_DEVICES");
  background_->Run([this, receiver = std::move(receiver), side, choice,
                    gpus = !gpus_.empty(),
                    gpu = gpu != gpus_.end() ? gpu->second : "",
                    wanted = std::string(nics != nullptr ? nics : ""),
                    opened = std::move(opened)] {
    if (receiver.expired()) return;
    CaptureUcxLog();
    loop_.Post([receiver, opened,
                link = StartRdmaLink(
                    RdmaContext(side, gpus, ChooseNics(gpu, choice, wanted)),
                    loop_, counters_, background_)] {
      const auto waiting = receiver.lock();
      if (waiting == nullptr) return;
      if (link.ok()) (*link)->JoinLoop(*waiting);
      opened(link);
    });
  });
}

absl::StatusOr<std::shared_ptr<UcxContext>> Ucx::RdmaContext(
    Side side, bool gpus,
    const absl::StatusOr<std::vector<std::string>>& nics) {
  KVFERRY_RETURN_IF_ERROR(nics.status());
  const std::string devices = absl::StrJoin(*nics, ",");
  std::shared_ptr<UcxContext>& context = rdma_contexts_[Cat(
      devices, "/", static_cast<int>(side), gpus ? "/gpu" : "")];
  if (context == nullptr) {
    KVFERRY_ASSIGN_OR_RETURN(context,
                             UcxContext::CreateRdma(devices, side, gpus));
  }
  return context;
}

}  // namespace kvferry::transport
