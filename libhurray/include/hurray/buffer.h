// Memory, and what keeps it alive.
#ifndef HURRAY_BUFFER_H_
#define HURRAY_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hurray {

// Copies share the bytes. Any alignment will do.
struct Buffer {
  std::byte* data = nullptr;
  size_t size = 0;
  // Dropped, on any thread, with the last copy. If null, the caller keeps the
  // bytes alive.
  std::shared_ptr<const void> owner;
  bool read_only = false;

  std::string_view chars() const {
    return {reinterpret_cast<const char*>(data), size};
  }

  // The range must lie inside this buffer.
  Buffer Part(size_t offset, size_t count) const {
    return {data + offset, count, owner, read_only};
  }
};

// Zeroed bytes, aligned to 64. kResourceExhausted if there is no room.
absl::StatusOr<Buffer> Allocate(uint64_t size);

// Allocates a copy of `bytes`.
absl::StatusOr<Buffer> CopyOf(std::string_view bytes);

// Maps a regular file. Writes to the buffer are private, and never reach the
// file. The file may be replaced or deleted meanwhile, but not shortened.
absl::StatusOr<Buffer> MapFile(const std::string& path);

// Copies a regular file, or its first `most` bytes, into memory. Nothing that
// happens to the file afterwards changes the buffer.
absl::StatusOr<Buffer> ReadFile(const std::string& path,
                                uint64_t most = UINT64_MAX);

}  // namespace hurray

#endif  // HURRAY_BUFFER_H_
