// Ownership of memory from mmap and of file descriptors.
#ifndef HURRAY_SRC_MAPPING_H_
#define HURRAY_SRC_MAPPING_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <string>
#include <utility>

#include "hurray/buffer.h"

namespace hurray::internal {

struct Mapping {
  Mapping(void* start, size_t bytes) : address(start), size(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(address, size); }

  void* address;
  size_t size;
};

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (ok()) close(fd_);
  }

  bool ok() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_;
};

// MapFile, which also leaves the file open.
absl::StatusOr<Buffer> OpenAndMap(const std::string& path,
                                  FileDescriptor& file);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_MAPPING_H_
