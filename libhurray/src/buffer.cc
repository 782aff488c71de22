#include "hurray/buffer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>
#include <cstring>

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

absl::StatusOr<Buffer> internal::OpenAndMap(const std::string& path,
                                            FileDescriptor& file) {
  HURRAY_RETURN_IF_ERROR(CheckPath(path));
  // Opening a pipe would otherwise wait for a writer.
  file = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!file.ok() || fstat(file.get(), &info) != 0) {
    return FileError("open", path);
  }
  if (!S_ISREG(info.st_mode)) return NotRegular(path);
  if (info.st_size == 0) return Buffer();
  void* address = mmap(nullptr, info.st_size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (address == MAP_FAILED) return FileError("map", path);
  return Own(address, info.st_size);
}

}  // namespace hurray
