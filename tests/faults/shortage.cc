// A library to preload, which makes a process run short. The test steers it
// through the file that SHORTAGE_FILE names, while the process runs.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

namespace {

// Each limit is -1 where there is none.
struct Shortage {
  std::atomic<int64_t> threads;      // That may be alive, besides the first.
  std::atomic<int64_t> allocations;  // Large ones that are still granted.
  std::atomic<int64_t> files;        // The hard limit.
  std::atomic<int64_t> refusals;
};

constexpr size_t kLargeBytes = 128 << 10;

Shortage* shortage = nullptr;

template <typename Function>
Function* Next(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

__attribute__((constructor)) void Start() {
  const int file = open(getenv("SHORTAGE_FILE"), O_RDWR);
  shortage = static_cast<Shortage*>(mmap(
      nullptr, sizeof(Shortage), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
}

bool Refuse(int error) {
  ++shortage->refusals;
  errno = error;
  return true;
}

bool NoRoomFor(size_t bytes) {
  if (shortage == nullptr || bytes < kLargeBytes) return false;
  int64_t left = shortage->allocations;
  while (left > 0 &&
         !shortage->allocations.compare_exchange_weak(left, left - 1)) {
  }
  return left == 0 && Refuse(ENOMEM);
}

bool NoRoomForThread() {
  struct stat tasks = {};
  stat("/proc/self/task", &tasks);
  const int64_t limit = shortage->threads;
  return limit >= 0 && static_cast<int64_t>(tasks.st_nlink) - 3 >= limit &&
         Refuse(EAGAIN);
}

}  // namespace

// NOLINTBEGIN(readability-*, bugprone-reserved-identifier): these are libc's.
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) {
  return NoRoomFor(bytes) ? nullptr : __libc_malloc(bytes);
}

void* calloc(size_t count, size_t each) {
  return NoRoomFor(count * each) ? nullptr : __libc_calloc(count, each);
}

void* realloc(void* old, size_t bytes) {
  return NoRoomFor(bytes) ? nullptr : __libc_realloc(old, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  return NoRoomFor(bytes) ? nullptr : __libc_memalign(alignment, bytes);
}

int posix_memalign(void** result, size_t alignment, size_t bytes) {
  *result = aligned_alloc(alignment, bytes);
  return *result == nullptr ? ENOMEM : 0;
}

void* mmap(void* at, size_t bytes, int access, int flags, int file,
           off_t offset) {
  static const auto next = Next(mmap, "mmap");
  return NoRoomFor(bytes) ? MAP_FAILED
                          : next(at, bytes, access, flags, file, offset);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* how,
                   void* (*run)(void*), void* argument) {
  static const auto next = Next(pthread_create, "pthread_create");
  return NoRoomForThread() ? EAGAIN : next(thread, how, run, argument);
}

// A process cannot take a real hard limit back, so this one is imitated.
int setrlimit(__rlimit_resource_t resource, const rlimit* limit) {
  static const auto next = Next(setrlimit, "setrlimit");
  const bool over = resource == RLIMIT_NOFILE && shortage->files >= 0 &&
                    limit->rlim_cur > shortage->files;
  return over && Refuse(EPERM) ? -1 : next(resource, limit);
}
}
// NOLINTEND(readability-*, bugprone-reserved-identifier)
