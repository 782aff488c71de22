// One streaming call on a completion queue, as a channel.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_CALL_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_CALL_H_

#include <grpcpp/channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "agent/transport/grpc/control_plane.h"

namespace kvferry::transport {

// A tag on the queue. The thread that drains it runs and deletes each.
class Completion {
 public:
  explicit Completion(std::function<void(bool ok)> handler)
      : handler_(std::move(handler)) {
    made_.store(true, std::memory_order_release);
  }

  void Run(bool ok) const {
    if (made_.load(std::memory_order_acquire)) handler_(ok);
  }

 private:
  std::function<void(bool ok)> handler_;
  // The queue orders the two threads already, but where ThreadSanitizer cannot
  // see it.
  std::atomic<bool> made_;
};

// A completion queue may shut down only when no call will use it again.
class CallCount {
 public:
  void Enter();
  void Leave();
  void AwaitNone();

 private:
  std::mutex mutex_;
  std::condition_variable none_;
  int calls_ = 0;
};

struct CallEnvironment {
  grpc::ServerCompletionQueue* queue;
  Loop* loop;
  CallCount* call_count;
};

inline constexpr char kConnectMethod[] = "/kvferry.v1.Agent/Connect";

// A call that has come in, of any method. It lives at least until it is over.
class Arrival {
 public:
  explicit Arrival(const CallEnvironment& environment);

  const CallEnvironment environment;

 private:
  // Before gRPC's objects, so that it leaves the call_count after they are
  // gone.
  const std::unique_ptr<CallCount, void (*)(CallCount*)> counted_;

 public:
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  // Runs on the queue's thread once the call is finished or cancelled.
  std::function<void()> over;
};

// From gRPC's name for the other end. It has no host where that is no address.
Address AddressOfPeer(const std::string& uri);

// Takes up a Connect call.
std::unique_ptr<Channel> ChannelOf(std::shared_ptr<Arrival> arrival);

std::unique_ptr<Channel> StartCall(const CallEnvironment& environment,
                                   std::shared_ptr<grpc::Channel> channel);

// Asks for the next incoming call. `arrived` runs on the queue's thread, with
// null once the server is shutting down.
void AwaitCall(const CallEnvironment& environment,
               grpc::AsyncGenericService& service,
               std::function<void(std::shared_ptr<Arrival>)> arrived);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_CALL_H_
