#include "tests/agent/test_gpu.h"

#include <sys/mman.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "agent/runtime/devices.h"

namespace kvferry::test {
namespace {

using device::CudaResult;
using device::Done;

constexpr size_t kLead = 512;  // Before the bytes that a pool gets.

struct Block {
  std::shared_ptr<std::vector<std::byte>> bytes;
  bool exportable = true;
};

struct World {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const std::byte*, Block> blocks;  // By device address.
  std::map<uintptr_t, std::vector<Done>> busy_streams;
  bool paused = false;
  bool failing = false;
  int waiting = 0;
};

World& TheWorld() {
  static World* const world = new World;
  return *world;
}

// Gives the block a new range of addresses that cannot be touched.
std::shared_ptr<std::byte> MapBlock(const Block& block) {
  const size_t length = block.bytes->size() + kLead;
  auto* room = static_cast<std::byte*>(
      mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().blocks[room + kLead] = block;
  return {room + kLead, [room, length](std::byte* start) {
            const std::lock_guard lock(TheWorld().mutex);
            TheWorld().blocks.erase(start);
            munmap(room, length);
          }};
}

// The block that holds the address, and where it starts.
std::pair<const std::byte*, Block> FindBlock(const std::byte* address) {
  const std::lock_guard lock(TheWorld().mutex);
  auto found = TheWorld().blocks.upper_bound(address);
  if (found == TheWorld().blocks.begin()) return {};
  --found;
  if (address >= found->first + found->second.bytes->size()) return {};
  return *found;
}

class TestGpu final : public device::Device {
 public:
  TestGpu() : thread_([this] { Work(); }) {}

  ~TestGpu() override {
    {
      const std::lock_guard lock(TheWorld().mutex);
      stopping_ = true;
    }
    TheWorld().changed.notify_all();
    thread_.join();
  }

  bool host_accessible() const override { return false; }

  std::shared_ptr<std::byte> AllocateStaging(size_t bytes) override {
    auto* buffer =
        static_cast<std::byte*>(std::aligned_alloc(64, (bytes + 63) / 64 * 64));
    const std::lock_guard lock(TheWorld().mutex);
    staging_[buffer] = bytes;
    return {buffer, std::free};
  }

  void Submit(std::span<const kernels::Copy> copies, kernels::Stores,
              Done done) override {
    const std::lock_guard lock(TheWorld().mutex);
    queue_.push_back({{copies.begin(), copies.end()}, std::move(done)});
    ++TheWorld().waiting;
    TheWorld().changed.notify_all();
  }

  void After(uintptr_t stream, Done done) override {
    std::unique_lock lock(TheWorld().mutex);
    const auto busy = TheWorld().busy_streams.find(stream);
    if (busy != TheWorld().busy_streams.end()) {
      return busy->second.push_back(std::move(done));
    }
    lock.unlock();
    done("");
  }

 private:
  struct Submission {
    std::vector<kernels::Copy> copies;
    Done done;
  };

  // A GPU reaches its own memory and staging, and nothing else.
  bool Translate(std::byte*& address) {
    if (address == nullptr) return true;
    if (const auto [start, block] = FindBlock(address); start != nullptr) {
      address = block.bytes->data() + (address - start);
      return true;
    }
    const std::lock_guard lock(TheWorld().mutex);
    const auto after = staging_.upper_bound(address);
    return after != staging_.begin() &&
           address < std::prev(after)->first + std::prev(after)->second;
  }

  std::string Run(std::vector<kernels::Copy>& copies) {
    for (kernels::Copy& copy : copies) {
      if (!Translate(copy.source.base) || !Translate(copy.destination.base)) {
        return "an illegal memory access";
      }
    }
    kernels::RunOnCpu(copies, kernels::Stores::kCached);
    return "";
  }

  void Work() {
    World& world = TheWorld();
    std::minstd_rand random(1);
    std::unique_lock lock(world.mutex);
    while (true) {
      world.changed.wait(
          lock, [&] { return queue_.empty() ? stopping_ : !world.paused; });
      if (queue_.empty()) return;
      std::swap(queue_.front(), queue_[random() % queue_.size()]);
      Submission next = std::move(queue_.front());
      queue_.pop_front();
      const bool fail = world.failing;
      if (--world.waiting == 0) world.failing = false;
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
      next.done(fail ? "the GPU fell off the bus" : Run(next.copies));
      next = {};
      lock.lock();
    }
  }

  std::deque<Submission> queue_;
  std::map<const std::byte*, size_t> staging_;
  bool stopping_ = false;
  std::thread thread_;
};

CudaResult<std::unique_ptr<device::Device>> Create(int,
                                                   const device::CudaOptions&) {
  return {std::make_unique<TestGpu>()};
}

CudaResult<std::string> Uuid(int ordinal) {
  if (ordinal > 3) return {.error = "no such GPU"};
  return {"GPU-" + std::to_string(ordinal)};
}

CudaResult<device::CudaExport> Share(int, const void* pointer) {
  const auto [start, block] = FindBlock(static_cast<const std::byte*>(pointer));
  if (start == nullptr || !block.exportable) {
    return {.error = "it is an expandable segment"};
  }
  return {{std::to_string(reinterpret_cast<uintptr_t>(start)), start,
           block.bytes->size()}};
}

CudaResult<std::shared_ptr<std::byte>> Map(int, std::string_view handle,
                                           uint64_t size) {
  const auto [start, block] = FindBlock(
      reinterpret_cast<const std::byte*>(std::stoull(std::string(handle))));
  if (start == nullptr || size > block.bytes->size()) {
    return {.error = "an invalid handle"};
  }
  return {MapBlock(block)};
}

}  // namespace

void InstallTestGpu() {
  static std::once_flag once;
  std::call_once(once,
                 [] { runtime::Gpus::Get() = {Create, Uuid, Share, Map}; });
}

GpuMemory AllocateOnGpu(size_t bytes, bool exportable) {
  const Block block{std::make_shared<std::vector<std::byte>>(kLead + bytes),
                    exportable};
  const std::shared_ptr<std::byte> start = MapBlock(block);
  return {start.get() + kLead, block.bytes->data() + kLead, start};
}

TestStream::TestStream() {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().busy_streams[handle()];
}

TestStream::~TestStream() { Finish(); }

void TestStream::Finish() const {
  std::unique_lock lock(TheWorld().mutex);
  const auto stream = TheWorld().busy_streams.extract(handle());
  lock.unlock();
  if (!stream) return;
  for (const Done& done : stream.mapped()) done("");
}

GpuPause::GpuPause(bool fail) {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().paused = true;
  TheWorld().failing = fail;
}

GpuPause::~GpuPause() {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().paused = false;
  TheWorld().changed.notify_all();
}

void GpuPause::AwaitWork() {
  std::unique_lock lock(TheWorld().mutex);
  TheWorld().changed.wait(lock, [] { return TheWorld().waiting > 0; });
}

}  // namespace kvferry::test
