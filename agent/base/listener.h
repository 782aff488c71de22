// Listening on the first free port of a range.
#ifndef KVFERRY_AGENT_BASE_LISTENER_H_
#define KVFERRY_AGENT_BASE_LISTENER_H_

#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/file.h"

struct addrinfo;

namespace kvferry {

// The host's addresses for TCP, as a list. An error is the resolver's words.
using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;
absl::StatusOr<Resolved> Resolve(const Address& address);

// A listening TCP socket that never blocks.
class Listener {
 public:
  // kAlreadyExists where the port is in use.
  static absl::StatusOr<Listener> Open(const Address& address);

  // On the first port of the range that is free.
  static absl::StatusOr<Listener> Open(const AddressRange& range);

  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&& other) noexcept {
    std::swap(file_, other.file_);
    return *this;
  }
  ~Listener();

  int fd() const { return file_.fd(); }
  int port() const;

 private:
  explicit Listener(int fd) : file_(fd) {}

  File file_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_LISTENER_H_
