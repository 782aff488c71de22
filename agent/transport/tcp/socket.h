// A connected socket that does not block, in plain text or under mutual
// TLS 1.3.
#ifndef KVFERRY_AGENT_TRANSPORT_TCP_SOCKET_H_
#define KVFERRY_AGENT_TRANSPORT_TCP_SOCKET_H_

#include <memory>
#include <span>

#include "absl/status/status.h"
#include "agent/base/file.h"
#include "agent/config/credentials.h"

struct ssl_st;

namespace kvferry::transport {

// For one thread at a time.
class Socket {
 public:
  explicit Socket(File file) : file_(std::move(file)) {}
  Socket(const Socket&) = delete;
  ~Socket();

  int fd() const { return file_.fd(); }

  // From here on. A client gives the name or address that it wants to see.
  void StartTls(const std::shared_ptr<ssl_ctx_st>& context,
                const std::string& server = "");

  // Each advances `done`, and is true once that has reached the end. Otherwise
  // it must be called again with the same bytes, unless status() is an error.
  bool Write(std::span<const std::byte> bytes, size_t& done);
  bool Read(std::span<std::byte> bytes, size_t& done);

  bool wants_to_write() const { return wants_to_write_; }
  const absl::Status& status() const { return status_; }

 private:
  // Whether a call moved any bytes.
  bool Moved(ssize_t result, bool writing);

  File file_;
  ssl_st* tls_ = nullptr;
  uint64_t since_new_key_ = 0;
  bool wants_to_write_ = false;
  absl::Status status_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_TCP_SOCKET_H_
