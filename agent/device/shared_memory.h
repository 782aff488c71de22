// Host memory that other processes can map: sealed memfds, which need no room
// in /dev/shm, leave nothing behind, and cannot shrink under a reader.
#ifndef KVFERRY_AGENT_DEVICE_SHARED_MEMORY_H_
#define KVFERRY_AGENT_DEVICE_SHARED_MEMORY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace kvferry::device {

// Thread-safe. A function that fails returns null and sets `error`.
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

  // The memory from Create that holds all of `bytes`, or null.
  static std::shared_ptr<const SharedMemory> Find(
      std::span<const std::byte> bytes);

  // Maps another process's memory read-only. It opens nothing but a sealed
  // memfd of that name, whatever the handle says.
  static std::shared_ptr<const SharedMemory> Map(const Handle& handle,
                                                 std::string& error);

  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  std::span<std::byte> bytes() const { return bytes_; }
  Handle handle() const;

 private:
  SharedMemory(std::span<std::byte> bytes, int fd, std::string name)
      : bytes_(bytes), fd_(fd), name_(std::move(name)) {}

  std::span<std::byte> bytes_;
  int fd_;  // -1 for another process's memory.
  std::string name_;
};

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_SHARED_MEMORY_H_
