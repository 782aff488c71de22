#include "agent/memory/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "agent/base/random.h"

namespace kvferry::memory {
namespace {

constexpr std::string_view kPrefix = "kvferry-";
constexpr size_t kHugePage = 2 << 20;

struct Registry {
  std::mutex mutex;
  std::map<const std::byte*, std::weak_ptr<const SharedMemory>> by_start;
};

// Never destroyed, since memory may be freed while the process exits.
Registry& TheRegistry() {
  static Registry* const registry = [] {
    pthread_atfork([] { TheRegistry().mutex.lock(); },
                   [] { TheRegistry().mutex.unlock(); },
                   [] { TheRegistry().mutex.unlock(); });
    return new Registry;
  }();
  return *registry;
}

std::string Because(const std::string& what) {
  return what + ": " + std::generic_category().message(errno);
}

// On a huge page's boundary, so that the kernel can map huge pages.
std::byte* MapAligned(int fd, size_t bytes, int protection) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t length = (bytes + page - 1) / page * page;
  void* room = mmap(nullptr, length + kHugePage, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(room) % kHugePage;
  std::byte* start = static_cast<std::byte*>(room) + lead;
  if (mmap(start, length, protection, MAP_SHARED | MAP_FIXED, fd, 0) ==
      MAP_FAILED) {
    munmap(room, length + kHugePage);
    return nullptr;
  }
  if (lead > 0) munmap(room, lead);
  munmap(start + length, kHugePage - lead);
  madvise(start, length, MADV_HUGEPAGE);
  return start;
}

// The kernel would accept these sizes, and kill the process later.
std::string WhyTooLarge(size_t bytes) {
  struct sysinfo host;
  if (sysinfo(&host) == 0 &&
      bytes / host.mem_unit > host.totalram + host.totalswap) {
    return "this host has " +
           std::to_string((host.totalram + host.totalswap) * host.mem_unit) +
           " bytes of memory";
  }
  rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return "the file size limit (`ulimit -f`) is " +
           std::to_string(limit.rlim_cur) + " bytes";
  }
  return "";
}

bool IsNamed(const File& file, const std::string& name) {
  std::array<char, 128> target = {};
  return readlink(file.Path().c_str(), target.data(), target.size() - 1) >= 0 &&
         name.starts_with(kPrefix) &&
         target.data() == "/memfd:" + name + " (deleted)";
}

}  // namespace

std::shared_ptr<const SharedMemory> SharedMemory::Create(size_t bytes,
                                                         std::string& error) {
  const std::string failure =
      "cannot allocate " + std::to_string(bytes) + " shareable bytes";
  if (const std::string why = WhyTooLarge(bytes); !why.empty()) {
    error = failure + ": " + why;
    return nullptr;
  }
  std::string name = std::string(kPrefix) + std::to_string(Random<uint64_t>());
  File file(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  std::byte* start = nullptr;
  if (file.fd() < 0 || ftruncate(file.fd(), bytes) != 0 ||
      fcntl(file.fd(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    error = Because(failure) + "; check `ulimit -n`";
    return nullptr;
  }
  start = MapAligned(file.fd(), bytes, PROT_READ | PROT_WRITE);
  if (start == nullptr) {
    error = Because(failure) + "; check `ulimit -v`";
    return nullptr;
  }
  return Own({start, bytes}, std::move(file), std::move(name));
}

std::shared_ptr<const SharedMemory> SharedMemory::Own(
    std::span<std::byte> bytes, File file, std::string name) {
  std::shared_ptr<const SharedMemory> memory(
      new SharedMemory(bytes, std::move(file), std::move(name)));
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.by_start[bytes.data()] = memory;
  return memory;
}

std::shared_ptr<const SharedMemory> SharedMemory::Find(
    std::span<const std::byte> bytes) {
  std::shared_ptr<const SharedMemory> memory;
  {
    Registry& registry = TheRegistry();
    const std::lock_guard lock(registry.mutex);
    const auto after = registry.by_start.upper_bound(bytes.data());
    if (after == registry.by_start.begin()) return nullptr;
    memory = std::prev(after)->second.lock();
  }
  const bool holds = memory != nullptr &&
                     bytes.data() - memory->bytes_.data() + bytes.size() <=
                         memory->bytes_.size();
  return holds ? memory : nullptr;
}

File SharedMemory::Open(const Handle& handle, Access access,
                        std::string& error) {
  if (access == Access::kOwner) {
    File file(fcntl(handle.fd, F_DUPFD_CLOEXEC, 0));
    if (!file.open()) error = Because("cannot pass on the pool's memory");
    return file;
  }
  const std::string path = "/proc/" + std::to_string(handle.pid) + "/fd/" +
                           std::to_string(handle.fd);
  const std::string fix =
      "; the two processes need one user and one PID namespace";
  // O_PATH pins the file without opening it, which could block or act.
  const File pinned(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!pinned.open()) {
    error = Because("cannot open " + path) + fix;
    return File();
  }
  if (!IsNamed(pinned, handle.name)) {
    error = path + " is not the pool's memory" + fix;
    return File();
  }
  File file(open(pinned.Path().c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.open()) error = Because("cannot read " + path);
  return file;
}

std::shared_ptr<const SharedMemory> SharedMemory::Map(File file,
                                                      const std::string& name,
                                                      Access access,
                                                      std::string& error) {
  const int seals = fcntl(file.fd(), F_GET_SEALS);
  struct stat status;
  if (!IsNamed(file, name) || seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      fstat(file.fd(), &status) != 0) {
    error = "the pool's memory is not a sealed memfd of the name given";
    return nullptr;
  }
  const bool owner = access == Access::kOwner;
  std::byte* start = MapAligned(file.fd(), status.st_size,
                                owner ? PROT_READ | PROT_WRITE : PROT_READ);
  if (start == nullptr) {
    error = Because("cannot map " + std::to_string(status.st_size) + " bytes");
    return nullptr;
  }
  const std::span bytes(start, status.st_size);
  if (owner) return Own(bytes, std::move(file), name);
  return std::shared_ptr<const SharedMemory>(
      new SharedMemory(bytes, File(), name));
}

SharedMemory::~SharedMemory() {
  if (file_.open()) {
    Registry& registry = TheRegistry();
    const std::lock_guard lock(registry.mutex);
    registry.by_start.erase(bytes_.data());
  }
  munmap(bytes_.data(), bytes_.size());
}

SharedMemory::Handle SharedMemory::handle() const {
  return {getpid(), file_.fd(), name_};
}

}  // namespace kvferry::memory
