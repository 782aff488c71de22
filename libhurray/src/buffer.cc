#include "hurray/buffer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <cstring>

#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include "src/mapping.h"
#include "src/text.h"

namespace hurray {
namespace {

// From this size on, fresh pages from the kernel beat malloc and memset.
constexpr size_t kMapFrom = 1 << 20;

Buffer Own(void* address, size_t size) {
  return {static_cast<std::byte*>(address), size,
          std::make_shared<internal::Mapping>(address, size)};
}

// Gives the file's size.
absl::StatusOr<uint64_t> OpenRegular(const std::string& path,
                                     internal::FileDescriptor& file) {
  HURRAY_RETURN_IF_ERROR(internal::CheckPath(path));
  // Opening a pipe would otherwise wait for a writer.
  file = internal::FileDescriptor(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!file.ok() || fstat(file.get(), &info) != 0) {
    return internal::FileError("open", path);
  }
  if (!S_ISREG(info.st_mode)) return internal::NotRegular(path);
  return info.st_size;
}

}  // namespace

absl::StatusOr<Buffer> Allocate(uint64_t size) {
  void* address = nullptr;
  if (size >= kMapFrom) {
    address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address != MAP_FAILED) {
      madvise(address, size, MADV_HUGEPAGE);
      return Own(address, size);
    }
  } else if (posix_memalign(&address, 64, size == 0 ? 1 : size) == 0) {
    std::memset(address, 0, size);
    return Buffer{static_cast<std::byte*>(address), size,
                  std::shared_ptr<void>(address, std::free)};
  }
  return absl::ResourceExhaustedError(
      internal::Cat("cannot allocate ", size, " bytes"));
}

absl::StatusOr<Buffer> CopyOf(std::string_view bytes) {
  HURRAY_TRY(copy, Allocate(bytes.size()));
  if (!bytes.empty()) std::memcpy(copy.data, bytes.data(), bytes.size());
  return copy;
}

absl::StatusOr<Buffer> MapFile(const std::string& path) {
  internal::FileDescriptor file;
  return internal::OpenAndMap(path, file);
}

absl::StatusOr<Buffer> ReadFile(const std::string& path, uint64_t most) {
  internal::FileDescriptor file;
  HURRAY_TRY(size, OpenRegular(path, file));
  HURRAY_TRY(buffer, Allocate(std::min(size, most)));
  size_t filled = 0;
  while (filled < buffer.size) {
    const ssize_t count =
        read(file.get(), buffer.data + filled, buffer.size - filled);
    if (count == 0) break;  // It has been cut short meanwhile.
    if (count < 0 && errno != EINTR) return internal::FileError("read", path);
    filled += std::max<ssize_t>(count, 0);
  }
  return buffer.Part(0, filled);
}

absl::StatusOr<Buffer> internal::OpenAndMap(const std::string& path,
                                            FileDescriptor& file) {
  HURRAY_TRY(size, OpenRegular(path, file));
  if (size == 0) return Buffer();
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (address == MAP_FAILED) return FileError("map", path);
  return Own(address, size);
}

}  // namespace hurray
