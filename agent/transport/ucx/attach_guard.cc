#include "agent/transport/ucx/attach_guard.h"

#include <sys/file.h>

#include <string>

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
  if (file_ != nullptr && flock(file_->handle().fd, LOCK_EX | LOCK_NB) == 0)
    file_.reset();
  return file_ == nullptr;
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
