// An open file descriptor, closed with its owner.
#ifndef KVFERRY_AGENT_BASE_FILE_H_
#define KVFERRY_AGENT_BASE_FILE_H_

#include <unistd.h>

#include <string>
#include <utility>

namespace kvferry {

class File {
 public:
  explicit File(int fd = -1) : fd_(fd) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~File() {
    if (open()) close(fd_);
  }

  bool open() const { return fd_ >= 0; }
  int fd() const { return fd_; }
  std::string Path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_FILE_H_
