// A file that replaces its path in one step.
#ifndef HURRAY_SRC_ATOMIC_FILE_H_
#define HURRAY_SRC_ATOMIC_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include <sys/stat.h>
#include "absl/status/status.h"
#include "src/mapping.h"

namespace hurray::internal {

// Where the file system allows it the file has no name until Commit, so even a
// killed process leaves nothing behind.
class AtomicFile {
 public:
  AtomicFile(bool durable, uint32_t mode) : durable_(durable), mode_(mode) {}
  ~AtomicFile();

  absl::Status Open(const std::string& path);

  // Bytes that are skipped read as zeros.
  absl::Status Write(uint64_t offset, std::string_view bytes);

  absl::Status Commit();

 private:
  absl::Status Resolve();
  absl::Status KeepAccess(const struct stat& old);

  bool durable_;
  uint32_t mode_;
  std::string path_;
  std::string name_;  // In the directory, once links are followed.
  std::string temporary_;
  bool named_ = false;
  uint64_t flushed_ = 0;
  FileDescriptor directory_;
  FileDescriptor file_;
};

}  // namespace hurray::internal

#endif  // HURRAY_SRC_ATOMIC_FILE_H_
