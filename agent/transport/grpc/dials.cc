#include "agent/transport/grpc/dials.h"

#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "agent/base/thread.h"

namespace kvferry::transport {
namespace {

using SharedChannel = std::shared_ptr<grpc::Channel>;

bool Connects(const SharedChannel& channel) {
  return channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_CONNECTING;
}

// One for the process. It has a thread only while it has channels.
class Abandoned {
 public:
  static Abandoned& Get() {
    static auto* const abandoned =
        new Abandoned;  // The thread may outlive main.
    return *abandoned;
  }

  void Add(SharedChannel channel) {
    const std::lock_guard lock(mutex_);
    if (channels_.empty())
      StartThread("kvferry-dials", [this] { Sweep(); }).detach();
    channels_.push_back(std::move(channel));
  }

 private:
  void Sweep() {
    while (true) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      const std::lock_guard lock(mutex_);
      std::erase_if(channels_, std::not_fn(Connects));
      if (channels_.empty()) return;
    }
  }

  std::mutex mutex_;
  std::vector<SharedChannel> channels_;
};

struct Holder {
  ~Holder() {
    try {
      if (Connects(channel)) Abandoned::Get().Add(channel);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // With no room for a thread, it is better to risk the descriptor.
    }
  }

  SharedChannel channel;
};

}  // namespace

SharedChannel KeptWhileItConnects(SharedChannel channel) {
  const auto holder = std::make_shared<Holder>();
  holder->channel = std::move(channel);
  return {holder, holder->channel.get()};
}

}  // namespace kvferry::transport
