#include "tests/agent/test_gpu.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "agent/memory/gpus.h"
#include "agent/plan/walk.h"

namespace kvferry::test {
namespace {

using device::CudaResult;
using device::Done;

constexpr size_t kLead = 512;  // Before the bytes that a pool gets.

// An allocation, or another process's.
struct Block {
  std::byte* host = nullptr;
  size_t size = 0;
  std::string handle;  // Empty where it cannot be exported.
};

struct World {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const std::byte*, Block> blocks;  // By device address.
  std::map<const std::byte*, size_t> staging;
  int64_t staging_allocations = 0;
  std::map<uintptr_t, std::vector<Done>> busy_streams;
  bool paused = false;
  bool failing = false;
  int waiting = 0;
  std::chrono::microseconds launch_delay{0};
  int64_t most_queued = 0;
  int64_t contexts_entered = 0;
  bool maps_paused = false;
  bool maps_failing = false;
  int maps_waiting = 0;
};

World& TheWorld() {
  static World* const world = new World;
  return *world;
}

void Require(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "test GPU: %s\n", otherwise);
  std::abort();
}

void RequireOffLoop(const char* otherwise) {
  std::array<char, 16> name = {};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  Require(std::string_view(name.data()) != "kvferry-loop", otherwise);
}

// Maps a file's bytes, and gives them a range of addresses that cannot be
// touched.
std::shared_ptr<std::byte> MapBlock(int fd, size_t size, std::string handle) {
  void* host = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  void* room = mmap(nullptr, kLead + size, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(host != MAP_FAILED && room != MAP_FAILED, "out of memory");
  std::byte* const start = static_cast<std::byte*>(room) + kLead;
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().blocks[start] = {static_cast<std::byte*>(host), size,
                              std::move(handle)};
  return {start, [host, room, size](std::byte* mapped) {
            const std::lock_guard lock(TheWorld().mutex);
            TheWorld().blocks.erase(mapped);
            munmap(room, kLead + size);
            munmap(host, size);
          }};
}

// Tells a file from a later one with the same descriptor.
uint64_t InodeOf(int fd) {
  struct stat status = {};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

// The block that holds the address, and where it starts.
std::pair<const std::byte*, Block> FindBlock(const std::byte* address) {
  const std::lock_guard lock(TheWorld().mutex);
  auto found = TheWorld().blocks.upper_bound(address);
  if (found == TheWorld().blocks.begin()) return {};
  --found;
  if (address >= found->first + found->second.size) return {};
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
    RequireOffLoop("the loop allocates staging");
    auto* buffer =
        static_cast<std::byte*>(std::aligned_alloc(64, (bytes + 63) / 64 * 64));
    const std::lock_guard lock(TheWorld().mutex);
    TheWorld().staging[buffer] = bytes;
    ++TheWorld().staging_allocations;
    return {buffer, [](std::byte* freed) {
              RequireOffLoop("the loop frees staging");
              const std::lock_guard lock(TheWorld().mutex);
              TheWorld().staging.erase(freed);
              std::free(freed);
            }};
  }

  std::shared_ptr<std::byte> AllocateOwn(size_t bytes) override {
    RequireOffLoop("the loop allocates GPU memory");
    const GpuMemory memory = AllocateOnGpu(bytes);
    const std::lock_guard lock(TheWorld().mutex);
    ++TheWorld().staging_allocations;
    return {memory.device, [owner = memory.owner](std::byte*) mutable {
              RequireOffLoop("the loop frees GPU memory");
              owner.reset();
            }};
  }

  void Submit(std::span<const kernels::Copy> copies, device::Hints,
              Done done) override {
    const std::lock_guard lock(TheWorld().mutex);
    for (const kernels::Copy& copy : copies)
      queued_bytes_ += plan::BytesOf(copy);
    TheWorld().most_queued = std::max(TheWorld().most_queued, queued_bytes_);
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
  static bool Translate(std::byte*& address) {
    if (address == nullptr) return true;
    if (std::byte* alias = HostAliasOf(address)) {
      address = alias;
      return true;
    }
    const std::lock_guard lock(TheWorld().mutex);
    const auto after = TheWorld().staging.upper_bound(address);
    return after != TheWorld().staging.begin() &&
           address < std::prev(after)->first + std::prev(after)->second;
  }

  static std::string Run(std::vector<kernels::Copy>& copies) {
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
    size_t launched = 0;
    std::unique_lock lock(world.mutex);
    while (true) {
      world.changed.wait(
          lock, [&] { return queue_.empty() ? stopping_ : !world.paused; });
      if (queue_.empty()) return;
      if (launched == 0) {
        // One launch takes all that has been submitted by the time that it
        // starts.
        world.changed.wait_for(lock, world.launch_delay, [] { return false; });
        launched = queue_.size();
      }
      std::swap(queue_.front(), queue_[random() % queue_.size()]);
      --launched;
      Submission next = std::move(queue_.front());
      queue_.pop_front();
      const bool fail = world.failing;
      if (--world.waiting == 0) world.failing = false;
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
      const std::string error =
          fail ? "the GPU fell off the bus" : Run(next.copies);
      lock.lock();
      for (const kernels::Copy& copy : next.copies)
        queued_bytes_ -= plan::BytesOf(copy);
      lock.unlock();
      next.done(error);
      next = {};
      lock.lock();
    }
  }

  std::deque<Submission> queue_;
  int64_t queued_bytes_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

CudaResult<std::unique_ptr<device::Device>> Create(int,
                                                   const device::CudaOptions&) {
  RequireOffLoop("the loop sets up a GPU");
  return {std::make_unique<TestGpu>()};
}

CudaResult<std::string> Uuid(int ordinal) {
  if (ordinal > 3) return {.error = "no such GPU"};
  return {"GPU-" + std::to_string(ordinal)};
}

CudaResult<device::CudaExport> Share(int, const void* pointer, size_t) {
  const auto [start, block] = FindBlock(static_cast<const std::byte*>(pointer));
  if (block.handle.empty()) return {.error = "it is from cudaMallocAsync"};
  return {{block.handle, start, block.size}};
}

bool MapMayGoOn() {
  World& world = TheWorld();
  std::unique_lock lock(world.mutex);
  ++world.maps_waiting;
  world.changed.notify_all();
  world.changed.wait(lock, [&] { return !world.maps_paused; });
  --world.maps_waiting;
  return !std::exchange(world.maps_failing, false);
}

CudaResult<std::shared_ptr<std::byte>> Map(int, std::string_view handle,
                                           uint64_t size) {
  RequireOffLoop("the loop maps memory");
  if (!MapMayGoOn()) return {.error = "peer access is not supported"};
  std::string path;
  uint64_t inode = 0;
  uint64_t bytes = 0;
  std::istringstream(std::string(handle)) >> path >> inode >> bytes;
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return {.error = "an invalid handle"};
  std::shared_ptr<std::byte> mapped;
  if (InodeOf(fd) == inode && size <= bytes) mapped = MapBlock(fd, bytes, "");
  close(fd);
  if (mapped == nullptr) return {.error = "an invalid handle"};
  return {{mapped.get(), [mapped](std::byte*) mutable {
             RequireOffLoop("the loop unmaps memory");
             mapped.reset();
           }}};
}

CudaResult<std::string> Pci(int) { return {.error = "it is on no bus"}; }

}  // namespace

void InstallTestGpu() {
  static std::once_flag once;
  std::call_once(once, [] {
    memory::Gpus& gpus = memory::Gpus::Get();
    gpus.create = Create;
    gpus.uuid = Uuid;
    gpus.share = Share;
    gpus.map = Map;
    gpus.pci = Pci;
    gpus.with_context = [](int, const std::function<void()>& work) {
      work();
      const std::lock_guard lock(TheWorld().mutex);
      ++TheWorld().contexts_entered;
    };
  });
}

GpuMemory AllocateOnGpu(size_t bytes, bool exportable) {
  const size_t size = kLead + bytes;
  const int fd = memfd_create("test-gpu", MFD_CLOEXEC);
  Require(ftruncate(fd, static_cast<off_t>(size)) == 0, "out of descriptors");
  std::ostringstream handle;
  if (exportable) {
    handle << "/proc/" << getpid() << "/fd/" << fd << ' ' << InodeOf(fd) << ' '
           << size;
  }
  const std::shared_ptr<std::byte> start = MapBlock(fd, size, handle.str());
  return {start.get() + kLead,
          HostAliasOf(start.get()) + kLead,
          {start.get(), [start, fd](const void*) { close(fd); }}};
}

std::byte* HostAliasOf(const std::byte* device) {
  const auto [start, block] = FindBlock(device);
  return start == nullptr ? nullptr : block.host + (device - start);
}

int64_t StagingAllocations() {
  const std::lock_guard lock(TheWorld().mutex);
  return TheWorld().staging_allocations;
}

int64_t ContextsEntered() {
  const std::lock_guard lock(TheWorld().mutex);
  return TheWorld().contexts_entered;
}

LaunchDelay::LaunchDelay(std::chrono::microseconds delay) {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().launch_delay = delay;
  TheWorld().most_queued = 0;
}

LaunchDelay::~LaunchDelay() {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().launch_delay = {};
}

int64_t LaunchDelay::MostBytesQueued() {
  const std::lock_guard lock(TheWorld().mutex);
  return TheWorld().most_queued;
}

TestStream::TestStream(bool is_default) : is_default_(is_default) {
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

void GpuPause::AwaitWork(int submissions) {
  std::unique_lock lock(TheWorld().mutex);
  TheWorld().changed.wait(lock,
                          [&] { return TheWorld().waiting >= submissions; });
}

MapPause::MapPause(bool fail) {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().maps_paused = true;
  TheWorld().maps_failing = fail;
}

MapPause::~MapPause() {
  const std::lock_guard lock(TheWorld().mutex);
  TheWorld().maps_paused = false;
  TheWorld().changed.notify_all();
}

void MapPause::AwaitCall() {
  std::unique_lock lock(TheWorld().mutex);
  TheWorld().changed.wait(lock, [] { return TheWorld().maps_waiting > 0; });
}

}  // namespace kvferry::test
