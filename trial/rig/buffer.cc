#include "trial/rig/buffer.h"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <string>

#include <filesystem>
#include "agent/base/status.h"
#include "trial/pools/pattern.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

constexpr int64_t kHugePage = 2 << 20;

std::atomic<int64_t> host_bytes = 0;

// The number in a line of /proc such as "Rss:  12 kB", in bytes.
int64_t BytesIn(const std::string& line) {
  return std::strtoll(line.c_str() + line.find(':') + 1, nullptr, 10) * 1024;
}

int64_t ReadBytes(const char* path, const char* field) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(field)) return BytesIn(line);
  }
  return 0;
}

// What is resident of memory from kvferry::Allocate, ours or a peer's.
int64_t SharedPoolBytes() {
  std::ifstream file("/proc/self/smaps");
  int64_t bytes = 0;
  bool pool = false;
  for (std::string line; std::getline(file, line);) {
    pool |= line.find("/memfd:kvferry") != std::string::npos;
    if (line.starts_with("Rss:") && std::exchange(pool, false)) {
      bytes += BytesIn(line);
    }
  }
  return bytes;
}

double Seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

}  // namespace

absl::StatusOr<Memory> AllocateBuffer(MemoryKind kind, int64_t bytes) {
  if (kind == MemoryKind::kShared) return Allocate(bytes);
  const size_t mapped = bytes + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return Exhausted("cannot allocate ", FormatBytes(bytes), ": ", LastError());
  }
  void* data = start;
  size_t room = mapped;
  std::align(kHugePage, bytes, data, room);
  madvise(data, bytes, MADV_HUGEPAGE);
  host_bytes += bytes;
  const auto free = [mapped, bytes](void* address) {
    munmap(address, mapped);
    host_bytes -= bytes;
  };
  return Memory{{static_cast<std::byte*>(data), static_cast<size_t>(bytes)},
                std::shared_ptr<void>(start, free)};
}

absl::StatusOr<Memory> AllocateFiller(MemoryKind kind, int64_t bytes) {
  KVFERRY_RETURN_IF_ERROR(CheckRoom(bytes));
  auto memory = AllocateBuffer(kind, bytes);
  if (memory.ok()) Poison(memory->bytes);
  return memory;
}

absl::Status CheckRoom(double bytes) {
  const int64_t free = ReadBytes("/proc/meminfo", "MemAvailable:");
  if (free == 0 || bytes <= free) return absl::OkStatus();
  return Exhausted("this needs ", FormatBytes(std::min(bytes, 0x1p62)),
                   " of memory, and only ", FormatBytes(free),
                   " is free; ask for fewer tokens or a smaller size");
}

void ResetPeak() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
}

int64_t PeakBytesBeyondBuffers() {
  return ReadBytes("/proc/self/status", "VmHWM:") - host_bytes -
         SharedPoolBytes();
}

double LoopCpuSeconds() {
  int64_t total = 0;
  for (const auto& thread :
       std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    int64_t nanoseconds = 0;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == "kvferry-loop")
      std::ifstream(thread.path() / "schedstat") >> nanoseconds;
    total += nanoseconds;
  }
  return total / 1e9;
}

double CpuSeconds() { return Seconds(CLOCK_PROCESS_CPUTIME_ID); }

double Now() { return Seconds(CLOCK_MONOTONIC); }

}  // namespace kvferry::trial
