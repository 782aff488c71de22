#include "agent/base/shortage.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <climits>
#include <latch>

#include "agent/base/status.h"
#include "agent/base/thread.h"

namespace kvferry {
namespace {

// Up to `count` unused numbers below `limit`, counting from either end. Asking
// opens nothing, so it takes nothing from the engine.
std::vector<int> FreeNumbers(int limit, size_t count, bool from_top) {
  std::vector<int> found;
  std::array<pollfd, 256> batch;
  for (int done = 0; done < limit && found.size() < count;
       done += batch.size()) {
    const int size = std::min<int>(batch.size(), limit - done);
    for (int i = 0; i < size; ++i) {
      batch[i] = {.fd = from_top ? limit - 1 - done - i : done + i};
    }
    poll(batch.data(), size, 0);
    for (int i = 0; i < size && found.size() < count; ++i) {
      if (batch[i].revents == POLLNVAL) found.push_back(batch[i].fd);
    }
  }
  return found;
}

rlimit LimitOnFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files;
}

int SoftLimit() {
  return std::min<rlim_t>(LimitOnFiles().rlim_cur, INT_MAX / 2);
}

}  // namespace

absl::Status CheckRoomForFiles(int count) {
  while (true) {
    const int limit = SoftLimit();
    const size_t wanted = count + std::clamp(limit / 32, 16, 256);
    if (FreeNumbers(limit, wanted, /*from_top=*/true).size() == wanted)
      return {};
    rlimit files = LimitOnFiles();
    files.rlim_cur = std::min<rlim_t>(2 * limit + wanted, files.rlim_max);
    if (files.rlim_cur <= limit || setrlimit(RLIMIT_NOFILE, &files) != 0) {
      return Exhausted("the process is near its limit of ", limit,
                       " open files; raise `ulimit -n`");
    }
  }
}

absl::Status CheckRoomForThreads(int count) {
  std::latch finish(1);
  std::vector<pid_t> ids(count);
  std::vector<std::thread> threads;
  absl::Status status = UnlessShort([&] {
    threads.reserve(count);
    for (pid_t& id : ids) {
      threads.push_back(StartThread("kvferry-probe", [&] {
        id = gettid();
        finish.wait();
      }));
    }
    return absl::OkStatus();
  });
  finish.count_down();
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i].join();
    // The kernel counts it a little longer.
    while (tgkill(getpid(), ids[i], 0) == 0) std::this_thread::yield();
  }
  return status;
}

absl::Status NoRoomForThread() {
  return Exhausted("cannot start a thread; raise `ulimit -u`, or the ",
                   "container's limit on process ids");
}

absl::Status NoMemory() {
  return Exhausted(
      "out of memory; raise `ulimit -v`, or the container's limit");
}

CloseOnExec::CloseOnExec()
    : free_(FreeNumbers(SoftLimit(), 64, /*from_top=*/false)) {}

CloseOnExec::~CloseOnExec() {
  for (const int fd : free_) fcntl(fd, F_SETFD, FD_CLOEXEC);
}

}  // namespace kvferry
