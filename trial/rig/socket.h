// Plain blocking sockets.
#ifndef KVFERRY_TRIAL_RIG_SOCKET_H_
#define KVFERRY_TRIAL_RIG_SOCKET_H_

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/file.h"

namespace kvferry::trial {

// Owns a descriptor, which no child inherits.
class Socket {
 public:
  explicit Socket(int fd = -1) : file_(fd) {}

  static absl::StatusOr<Socket> Listen(const Address& address);
  static absl::StatusOr<Socket> ListenOnFirstFree(const AddressRange& range);
  static absl::StatusOr<Socket> Connect(const Address& address);
  static absl::StatusOr<std::pair<Socket, Socket>> Pair();
  absl::StatusOr<Socket> Accept() const;

  int fd() const { return file_.fd(); }

  // This end's address. It is loopback for a pair of local sockets.
  Address Local() const;

  // For each later call that blocks. 0 is for ever.
  void SetTimeout(int seconds) const;

  absl::Status SendAll(std::span<const std::byte> bytes) const;
  absl::Status ReceiveAll(std::span<std::byte> bytes) const;

 private:
  File file_;
};

// The error of a socket call that returned `result`, 0 or less.
absl::Status SocketError(ssize_t result);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_SOCKET_H_
