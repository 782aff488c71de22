#include "agent/transport/ucx/attach_guard.h"

#include <sys/file.h>

#include <chrono>
#include <string>
#include <thread>

#include "agent/base/status.h"

namespace kvferry::transport {

using memory::SharedMemory;

absl::Status AttachGuard::Raise(Endpoint& local) {
  std::string error;
  file_ = SharedMemory::Create(1, error);
  if (file_ == nullptr) return Exhausted(error);
  const auto [pid, fd, name] = file_->handle();
  local.guard = {pid, fd, name};
  return absl::OkStatus();
}

bool AttachGuard::Close() {
  // Mapping takes a peer well under a millisecond.
  constexpr int kMostMilliseconds = 50;
  const auto file = std::exchange(file_, nullptr);
  for (int waited = 0; waited < kMostMilliseconds; ++waited) {
    if (file == nullptr || flock(file->handle().fd, LOCK_EX | LOCK_NB) == 0)
      return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

absl::StatusOr<File> AttachGuard::Hold(const Endpoint::Guard& remote) {
  std::string error;
  const auto open = [&] {
    return SharedMemory::Open({remote.pid, remote.fd, remote.name},
                              memory::Access::kReader, error);
  };
  // It may have been closed between the opening and the lock.
  File file = open();
  if (file.open() && flock(file.fd(), LOCK_SH | LOCK_NB) == 0 && open().open())
    return file;
  return Unavailable(
      "the peer's queue has closed or cannot be opened; the two processes need "
      "one user and one PID namespace");
}

}  // namespace kvferry::transport
