#include "agent/transport/grpc/services.h"

#include <optional>
#include <string>

#include "agent/base/status.h"
#include "agent/transport/grpc/standard_messages.h"

namespace kvferry::transport {
namespace {

constexpr char kCheckMethod[] = "/grpc.health.v1.Health/Check";
constexpr char kWatchMethod[] = "/grpc.health.v1.Health/Watch";

constexpr size_t kMaxExchanges = 1024;
constexpr size_t kMaxQuestionBytes = 16 << 10;

bool IsReflection(const std::string& method) {
  // The two versions have the same messages.
  return method ==
             "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
         method ==
             "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
}

grpc::ByteBuffer BufferOf(const std::string& message) {
  const grpc::Slice slice(message);
  return {&slice, 1};
}

}  // namespace

// One call. For the loop's thread, with one operation under way at a time.
class Services::Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(const Handlers& handlers, std::shared_ptr<Arrival> arrival)
      : handlers_(handlers), arrival_(std::move(arrival)) {}

  void Start() {
    if (method() == kCheckMethod || method() == kWatchMethod ||
        IsReflection(method()) || handlers_.queries.contains(method())) {
      return Read();
    }
    Finish(absl::UnimplementedError(""));
  }

  void Finish(const absl::Status& status) {
    arrival_->stream.Finish({static_cast<grpc::StatusCode>(status.code()),
                             std::string(status.message())},
                            Then([](bool) {}));
  }

  // Tells a watcher what it does not know yet.
  void Update() {
    if (!watched_ || writing_) return;
    const Health health = HealthOf(*watched_);
    if (std::exchange(told_, health) == health) return;
    writing_ = true;
    arrival_->stream.Write(BufferOf(HealthResponse(health)),
                           Then([this](bool ok) {
                             writing_ = !ok;
                             Update();
                           }));
  }

 private:
  const std::string& method() const { return arrival_->context.method(); }

  // A tag whose handler runs on the loop.
  void* Then(const std::function<void(bool ok)>& handler) {
    return new Completion([self = shared_from_this(), handler](bool ok) {
      self->arrival_->environment.loop->Post(
          [self, handler, ok] { handler(ok); });
    });
  }

  void Read() {
    arrival_->stream.Read(&inbox_, Then([this](bool ok) {
      if (ok) return OnRequest();
      Finish(IsReflection(method()) ? absl::OkStatus()
                                    : Invalid("the call has no request"));
    }));
  }

  void OnRequest() {
    grpc::Slice slice;
    if (inbox_.Length() > kMaxQuestionBytes ||
        !inbox_.DumpToSingleSlice(&slice).ok()) {
      inbox_.Clear();
      return Finish(Exhausted("a request may have ", kMaxQuestionBytes,
                              " bytes at most"));
    }
    const std::string request(slice.begin(), slice.end());
    if (IsReflection(method())) {
      const auto response = ReflectionResponse(request);
      if (!response.ok()) return Finish(response.status());
      return arrival_->stream.Write(BufferOf(*response), Then([this](bool ok) {
                                      if (ok) Read();
                                    }));
    }
    if (const auto query = handlers_.queries.find(method());
        query != handlers_.queries.end()) {
      return Answer(
          query->second(AddressOfPeer(arrival_->context.peer()), request));
    }
    const auto service = HealthRequestService(request);
    if (!service.ok()) return Finish(service.status());
    if (method() == kWatchMethod) {
      watched_ = *service;
      return Update();
    }
    const Health health = HealthOf(*service);
    if (health != Health::kServiceUnknown)
      return Answer(HealthResponse(health));
    Finish(absl::NotFoundError(
        "there is no such service; name none, or kvferry.v1.Agent"));
  }

  void Answer(const absl::StatusOr<std::string>& response) {
    if (!response.ok()) return Finish(response.status());
    arrival_->stream.WriteAndFinish(BufferOf(*response), {}, grpc::Status::OK,
                                    Then([](bool) {}));
  }

  Health HealthOf(const std::string& service) const {
    if (!service.empty() && service != "kvferry.v1.Agent") {
      return Health::kServiceUnknown;
    }
    return handlers_.ready() ? Health::kServing : Health::kNotServing;
  }

  const Handlers& handlers_;
  const std::shared_ptr<Arrival> arrival_;
  grpc::ByteBuffer inbox_;
  std::optional<std::string> watched_;  // The service's name.
  std::optional<Health> told_;
  bool writing_ = false;
};

void Services::Serve(std::shared_ptr<Arrival> arrival) {
  Arrival& call = *arrival;
  Loop* loop = call.environment.loop;
  const auto exchange =
      std::make_shared<Exchange>(handlers_, std::move(arrival));
  call.over = [this, loop, exchange] {
    loop->Post([this, exchange] { exchanges_.erase(exchange); });
  };
  loop->Post([this, exchange] {
    if (exchanges_.size() >= kMaxExchanges) {
      return exchange->Finish(
          Exhausted("the limit of ", kMaxExchanges, " open calls is reached"));
    }
    exchanges_.insert(exchange);
    exchange->Start();
  });
}

void Services::OnReadinessChanged() {
  for (const auto& exchange : exchanges_) exchange->Update();
}

}  // namespace kvferry::transport
