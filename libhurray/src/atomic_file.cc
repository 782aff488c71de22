#include "src/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <random>

#include <linux/limits.h>
#include <sys/xattr.h>
#include "src/text.h"

namespace hurray::internal {
namespace {

// A durable file goes to the disk in steps of this size while the rest is still
// being written, which leaves less for Commit to wait for.
constexpr uint64_t kFlushBytes = 8 << 20;

std::string ProcPath(int fd) { return Cat("/proc/self/fd/", fd); }

}  // namespace

AtomicFile::~AtomicFile() {
  if (named_) unlinkat(directory_.get(), temporary_.c_str(), 0);
}

absl::Status AtomicFile::Resolve() {
  constexpr int kMaxLinks = 40;
  std::string path = path_;
  for (int links = 0; links < kMaxLinks; ++links) {
    const size_t start = path.rfind('/') + 1;
    name_ = path.substr(start);
    if (name_.empty()) return NotRegular(path_);
    directory_ =
        FileDescriptor(openat(directory_.ok() ? directory_.get() : AT_FDCWD,
                              (path.substr(0, start) + ".").c_str(),
                              O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory_.ok()) return FileError("open the folder of", path_);
    path.resize(PATH_MAX);
    const ssize_t length =
        readlinkat(directory_.get(), name_.c_str(), path.data(), path.size());
    if (length < 0) return absl::OkStatus();
    path.resize(length);
  }
  errno = ELOOP;
  return FileError("create", path_);
}

absl::Status AtomicFile::Open(const std::string& path) {
  HURRAY_RETURN_IF_ERROR(CheckPath(path));
  path_ = path;
  HURRAY_RETURN_IF_ERROR(Resolve());
  struct stat old{};
  const bool replaces = fstatat(directory_.get(), name_.c_str(), &old, 0) == 0;
  if (!replaces && errno != ENOENT) return FileError("create", path_);
  if (replaces && !S_ISREG(old.st_mode)) return NotRegular(path_);
  if (replaces &&
      faccessat(directory_.get(), name_.c_str(), W_OK, AT_EACCESS) != 0) {
    return FileError("replace", path_);
  }
  const mode_t mode = replaces ? old.st_mode & 0700 : mode_;

  std::random_device random;
  temporary_ = Cat(".hurray-", random(), "-", random(), ".tmp");
  file_ = FileDescriptor(
      openat(directory_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (!file_.ok() || access(ProcPath(file_.get()).c_str(), F_OK) != 0) {
    file_ =
        FileDescriptor(openat(directory_.get(), temporary_.c_str(),
                              O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    named_ = file_.ok();
  }
  if (!file_.ok()) return FileError("create", path_);
  return replaces ? KeepAccess(old) : absl::OkStatus();
}

absl::Status AtomicFile::KeepAccess(const struct stat& old) {
  const int fd = file_.get();
  struct stat fresh{};
  fstat(fd, &fresh);
  // Only root can give a file away. Another group, though, has other readers.
  if (fchown(fd, old.st_uid, old.st_gid) != 0 && fresh.st_gid != old.st_gid &&
      fchown(fd, -1, old.st_gid) != 0) {
    return FileError("keep the group of", path_);
  }
  constexpr char kAcl[] = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path_.c_str(), kAcl, acl.data(), acl.size());
  if (size < 0) {
    fremovexattr(fd, kAcl);  // It may have the folder's default.
  } else if (fsetxattr(fd, kAcl, acl.data(), size, 0) != 0) {
    return FileError("keep the ACL of", path_);
  }
  fchmod(fd, old.st_mode & 0777);  // Some file systems have no mode to set.
  return absl::OkStatus();
}

absl::Status AtomicFile::Write(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kFlushBytes);
    const ssize_t written =
        pwrite(file_.get(), piece.data(), piece.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return FileError("write", path_);
    bytes.remove_prefix(written);
    offset += written;
    if (durable_ && offset >= flushed_ + kFlushBytes) {
      const uint64_t end = offset / kFlushBytes * kFlushBytes;
      sync_file_range(file_.get(), flushed_, end - flushed_,
                      SYNC_FILE_RANGE_WRITE);
      flushed_ = end;
    }
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  const int folder = directory_.get();
  if (durable_ && fsync(file_.get()) != 0) return FileError("write", path_);
  if (!named_ && linkat(AT_FDCWD, ProcPath(file_.get()).c_str(), folder,
                        temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return FileError("create", path_);
  }
  named_ = true;
  if (renameat(folder, temporary_.c_str(), folder, name_.c_str()) != 0) {
    return FileError("replace", path_);
  }
  named_ = false;
  // EINVAL: this file system has no way to sync a folder.
  if (durable_ && fsync(folder) != 0 && errno != EINVAL) {
    return FileError("sync the folder of", path_);
  }
  return absl::OkStatus();
}

}  // namespace hurray::internal
