// Host memory that other processes can map: sealed memfds, which need no room
// in /dev/shm, leave nothing behind, and cannot shrink under a reader.
#ifndef KVFERRY_AGENT_MEMORY_SHARED_MEMORY_H_
#define KVFERRY_AGENT_MEMORY_SHARED_MEMORY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "agent/base/file.h"

namespace kvferry::memory {

// An owner is the process that made the memory, or its sidecar. It may write,
// and can share the memory in turn.
enum class Access { kReader, kOwner };

// Thread-safe. A function that fails returns nothing and sets `error`.
class SharedMemory {
 public:
  // What another process needs to map it.
  struct Handle {
    int pid = 0;
    int fd = -1;
    std::string name;
  };

  static std::shared_ptr<const SharedMemory> Create(size_t bytes,
                                                    std::string& error);

  // The memory that this process owns and that holds all of `bytes`, or null.
  static std::shared_ptr<const SharedMemory> Find(
      std::span<const std::byte> bytes);

  // For a reader it opens nothing but a memfd of that name, whatever the handle
  // says. For an owner the handle must be this process's own.
  static File Open(const Handle& handle, Access access, std::string& error);

  // Maps nothing but a sealed memfd of that name.
  static std::shared_ptr<const SharedMemory> Map(File file,
                                                 const std::string& name,
                                                 Access access,
                                                 std::string& error);

  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  std::span<std::byte> bytes() const { return bytes_; }
  Handle handle() const;

 private:
  static std::shared_ptr<const SharedMemory> Own(std::span<std::byte> bytes,
                                                 File file, std::string name);

  SharedMemory(std::span<std::byte> bytes, File file, std::string name)
      : bytes_(bytes), file_(std::move(file)), name_(std::move(name)) {}

  std::span<std::byte> bytes_;
  File file_;  // Open only for an owner.
  std::string name_;
};

}  // namespace kvferry::memory

#endif  // KVFERRY_AGENT_MEMORY_SHARED_MEMORY_H_
