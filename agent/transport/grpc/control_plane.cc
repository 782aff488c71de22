#include "agent/transport/grpc/control_plane.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <array>
#include <utility>

#include "agent/base/listener.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/config/credentials.h"
#include "agent/transport/grpc/acceptor.h"
#include "agent/transport/grpc/call.h"
#include "agent/transport/grpc/dials.h"
#include "agent/transport/grpc/log.h"
#include "agent/transport/grpc/server_credentials.h"
#include "agent/transport/grpc/services.h"

namespace kvferry::transport {
namespace {

// For both ends. Keepalives find a host that vanished while nothing was asked
// of it, within 25 s, so that what it held here is freed.
constexpr auto kArguments = std::to_array<std::pair<const char*, int>>({
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, transport::kMaxFrameBytes},
    // gRPC aborts where an allocation fails, so its own stay small.
    {GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 120 << 10},
    {GRPC_ARG_KEEPALIVE_TIME_MS, 5000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000},
    {GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60000},
    {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
    {GRPC_ARG_ENABLE_RETRIES, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
    {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
});

std::string TargetOf(const Address& address) {
  const std::optional<Ip> ip = address.ip();
  return Cat(!ip        ? "dns:///"
             : ip->v4() ? "ipv4:"
                        : "ipv6:",
             address.ToString());
}

// `pem` is read only with `tls`.
std::shared_ptr<grpc::Channel> ChannelTo(const Address& address,
                                         const std::optional<Tls>& tls,
                                         const config::Credentials& pem) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kArguments) arguments.SetInt(name, value);
  if (tls && !tls->server_name.empty()) {
    arguments.SetSslTargetNameOverride(tls->server_name);
  }
  return KeptWhileItConnects(grpc::CreateCustomChannel(
      TargetOf(address),
      tls ? grpc::SslCredentials({pem.ca, pem.key, pem.cert})
          : grpc::InsecureChannelCredentials(),
      arguments));
}

class GrpcPlane final : public ControlPlane {
 public:
  GrpcPlane(std::optional<Tls> tls, Loop& loop, const Handlers& handlers)
      : tls_(std::move(tls)),
        loop_(loop),
        connect_(handlers.connect),
        lane_(handlers.lane),
        services_(handlers) {}

  ~GrpcPlane() override {
    {
      const std::lock_guard lock(acceptor_mutex_);
      acceptor_.reset();
    }
    if (queue_ == nullptr) return;
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    call_count_.AwaitNone();
    queue_->Shutdown();
    thread_.joinable() ? thread_.join() : Drain();
    server_.reset();
  }

  absl::Status Start(Listener listener) {
    Acceptor::Handlers handlers;
    if (tls_) {
      KVFERRY_ASSIGN_OR_RETURN(config::Credentials pem,
                               config::ReadCredentials(*tls_));
      server_credentials_.emplace(credentials_.emplace(*tls_, std::move(pem)));
      handlers.each_second = [this] { credentials_->Refresh(); };
    }
    grpc::ServerBuilder builder;
    inlet_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        tls_ ? server_credentials_->ForGrpc()
             : grpc::InsecureServerCredentials());
    for (const auto& [name, value] : kArguments)
      builder.AddChannelArgument(name, value);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Unavailable("gRPC's server does not start");
    thread_ = StartThread("kvferry-grpc", [this] { Drain(); });

    port_ = listener.port();
    handlers.connection = [this, from = listener.fd()](int fd) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters
          connection{from, fd};
      inlet_->HandleNewConnection(&connection);
    };
    handlers.lane = [this](File socket, const Address& from) {
      loop_.Post([lane = lane_,
                  held = std::make_shared<File>(std::move(socket)),
                  from] { lane(std::move(*held), from); });
    };
    acceptor_.emplace(std::move(listener), std::move(handlers));
    AcceptNext();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  absl::Status health() const override {
    if (absl::Now() > expiry()) {
      return Unavailable(
          "this agent's TLS certificate expired at ",
          absl::FormatTime(absl::RFC3339_sec, expiry(), absl::UTCTimeZone()),
          "; renew it");
    }
    return acceptor_->health();
  }

  absl::Time expiry() const override {
    return tls_ ? credentials_->current()->expiry : absl::InfiniteFuture();
  }

  absl::StatusOr<std::unique_ptr<Channel>> Dial(
      const Address& address) override {
    KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(2));
    if (absl::Now() > expiry()) return health();
    auto channel = ChannelTo(
        address, tls_, tls_ ? *credentials_->current() : config::Credentials());
    return StartCall(environment(), std::move(channel));
  }

  std::shared_ptr<const config::Credentials> credentials() const override {
    return tls_ ? credentials_->current() : nullptr;
  }

  void Admit(const Address& from) override {
    const std::lock_guard lock(acceptor_mutex_);
    if (acceptor_) acceptor_->EndProbation(from);
  }

  void OnReadinessChanged() override { services_.OnReadinessChanged(); }

 private:
  CallEnvironment environment() { return {queue_.get(), &loop_, &call_count_}; }

  void AcceptNext() {
    AwaitCall(environment(), service_, [this](std::shared_ptr<Arrival> call) {
      if (call == nullptr) return;
      Admit(AddressOfPeer(call->context.peer()));
      if (call->context.method() == kConnectMethod) {
        loop_.Post([this, call] { connect_(ChannelOf(call)); });
      } else {
        services_.Serve(std::move(call));
      }
      AcceptNext();
    });
  }

  void Drain() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
      std::unique_ptr<Completion>(static_cast<Completion*>(tag))->Run(ok);
    }
  }

  const std::optional<Tls> tls_;
  Loop& loop_;
  const decltype(Handlers::connect) connect_;
  const decltype(Handlers::lane) lane_;
  Services services_;
  std::optional<config::RotatingCredentials> credentials_;
  std::optional<ServerCredentials> server_credentials_;

  CallCount call_count_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> inlet_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  std::thread thread_;
  std::mutex acceptor_mutex_;  // It stops while calls still arrive.
  std::optional<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControlPlane>> ControlPlane::Create(
    const AddressRange& listen, const std::optional<Tls>& tls, Loop& loop,
    const Handlers& handlers) {
  CaptureGrpcLog();
  // gRPC starts one for each core, up to 32, and some for timers and names.
  const int threads =
      GrpcIsRunning() ? 0
                      : std::min(std::thread::hardware_concurrency(), 32U) + 8;
  KVFERRY_RETURN_IF_ERROR(CheckRoomForThreads(threads));
  KVFERRY_ASSIGN_OR_RETURN(Listener listener, Listener::Open(listen));
  auto plane = std::make_unique<GrpcPlane>(tls, loop, handlers);
  KVFERRY_RETURN_IF_ERROR(plane->Start(std::move(listener)));
  return plane;
}

absl::StatusOr<std::string> Query(const Address& address,
                                  const std::optional<Tls>& tls,
                                  const std::string& method, Duration timeout,
                                  const std::string& request,
                                  const Interrupted& interrupted) {
  CaptureGrpcLog();
  config::Credentials pem;
  if (tls) {
    KVFERRY_ASSIGN_OR_RETURN(pem, config::ReadCredentials(*tls));
  }
  grpc::GenericStub stub(ChannelTo(address, tls, pem));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  grpc::Slice slice(request);
  grpc::ByteBuffer response;
  grpc::Status status;
  const auto call = stub.PrepareUnaryCall(&context, method,
                                          grpc::ByteBuffer(&slice, 1), &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok,
                         std::chrono::system_clock::now() +
                             std::chrono::milliseconds(50)) ==
         grpc::CompletionQueue::TIMEOUT) {
    if (interrupted && interrupted()) context.TryCancel();
  }
  queue.Shutdown();
  while (queue.Next(&tag, &ok)) {
  }
  if (status.ok()) status = response.DumpToSingleSlice(&slice);
  if (status.ok()) return std::string(slice.begin(), slice.end());
  return absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                      Printable(status.error_message().substr(0, 1024)));
}

bool GrpcIsRunning() { return grpc_is_initialized() != 0; }

}  // namespace kvferry::transport
