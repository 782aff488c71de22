#include "agent/transport/tcp/data_threads.h"

#include <netdb.h>
#include <openssl/evp.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "agent/base/listener.h"
#include "agent/base/random.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

// Linux lets one connection have 4 MiB in flight, unless it is tuned.
constexpr size_t kFarLanes = 8;

// One thread encrypts about 3 GB/s. Most cores are the engine's.
size_t ThreadsWanted() {
  cpu_set_t cpus = {};
  sched_getaffinity(getpid(), sizeof cpus, &cpus);
  return std::clamp(CPU_COUNT(&cpus) / 2, 2, 8);
}

std::string KeyOf(const LaneSecret& secret) {
  std::string digest(EVP_MAX_MD_SIZE, 0);
  EVP_Digest(secret.data(), secret.size(),
             reinterpret_cast<uint8_t*>(digest.data()), nullptr, EVP_sha256(),
             nullptr);
  return digest;
}

}  // namespace

class DataThreads::Group final : public Lanes {
 public:
  Group(Loop& loop, bool encrypted, Handlers handlers)
      : handlers_(std::make_shared<Handlers>(std::move(handlers))),
        shared_(new LaneGroup{loop, handlers_, encrypted}) {}

  ~Group() override {
    const std::lock_guard lock(shared_->mutex);
    shared_->closed = true;
    shared_->tasks.clear();
    for (const auto& weak : shared_->lanes) {
      if (const auto lane = weak.lock()) lane->Post([lane] { lane->End(); });
    }
  }

  const std::shared_ptr<LaneGroup>& shared() const { return shared_; }
  std::string key() const { return KeyOf(secret_); }
  std::string secret() const override {
    return {secret_.begin(), secret_.end()};
  }

  int count() const override {
    const std::lock_guard lock(shared_->mutex);
    return shared_->lanes.size();
  }

  void Send(std::unique_ptr<Producer> task) override {
    const std::lock_guard lock(shared_->mutex);
    shared_->tasks.push_back(std::move(task));
    for (const auto& weak : std::exchange(shared_->idle, {})) {
      if (const auto lane = weak.lock()) lane->Post();
    }
  }

 private:
  const std::shared_ptr<const Handlers> handlers_;
  const std::shared_ptr<LaneGroup> shared_;
  const LaneSecret secret_ = Random<LaneSecret>();
};

DataThreads::~DataThreads() {
  for (Lane::Thread& thread : threads_) {
    thread.loop->Post([&thread] {
      while (!thread.lanes.empty()) thread.lanes.begin()->first->End();
    });
    thread.loop->Stop();
  }
}

bool DataThreads::Start() {
  static const size_t wanted = ThreadsWanted();
  while (threads_.size() < wanted && CheckRoomForFiles(2).ok()) {
    auto loop = UnlessShort([] { return Loop::Create("kvferry-data"); });
    if (!loop.ok()) break;
    Lane::Thread& thread = threads_.emplace_back();
    thread.loop = *std::move(loop);
    thread.loop->Post([&thread] { thread.bulk.emplace(*thread.loop); });
  }
  return !threads_.empty();
}

std::shared_ptr<Lanes> DataThreads::Accept(bool encrypted, uint64_t incarnation,
                                           Lanes::Handlers handlers) {
  if (!Start()) return nullptr;
  incarnation_ = incarnation;
  auto group = std::make_shared<Group>(loop_, encrypted, std::move(handlers));
  const std::lock_guard lock(mutex_);
  std::erase_if(groups_,
                [](const auto& entry) { return entry.second.expired(); });
  groups_[group->key()] = group->shared();
  return group;
}

void DataThreads::Adopt(File socket, std::shared_ptr<ssl_ctx_st> tls,
                        std::function<void()> admitted) {
  const auto find =
      [this, admitted = std::move(admitted)](
          const LaneSecret& secret) -> std::shared_ptr<LaneGroup> {
    const std::lock_guard lock(mutex_);
    const auto found = groups_.find(KeyOf(secret));
    if (found == groups_.end()) return nullptr;
    admitted();
    return found->second.lock();
  };
  SendingLane(NextThread(), counters_, std::move(socket),
              {std::move(tls), incarnation_, find})
      ->Start();
}

std::shared_ptr<Lanes> DataThreads::Dial(const std::shared_ptr<ssl_ctx_st>& tls,
                                         const Lanes::Address& address,
                                         Lanes::Handlers handlers) {
  const auto to = Resolve({address.ip.ToString(), address.named.port});
  if (!to.ok() || address.secret.size() != sizeof(LaneSecret) || !Start())
    return nullptr;
  auto group =
      std::make_shared<Group>(loop_, tls != nullptr, std::move(handlers));
  for (size_t left = address.far ? kFarLanes : threads_.size();
       left > 0 && CheckRoomForFiles(1).ok(); --left) {
    File file(socket((*to)->ai_family,
                     SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!file.open() ||
        (connect(file.fd(), (*to)->ai_addr, (*to)->ai_addrlen) != 0 &&
         errno != EINPROGRESS))
      break;
    const auto lane = ReceivingLane(NextThread(), counters_, std::move(file),
                                    group->shared(), address, tls);
    group->shared()->lanes.push_back(lane);
    lane->Start();
  }
  return group;
}

}  // namespace kvferry::transport
