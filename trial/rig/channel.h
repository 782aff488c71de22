// The connection over which the benchmark directs a prefill process. No page
// travels on it, but tickets do.
#ifndef KVFERRY_TRIAL_RIG_CHANNEL_H_
#define KVFERRY_TRIAL_RIG_CHANNEL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kvferry/agent.h"
#include "trial/rig/socket.h"

struct ssl_st;

namespace kvferry::trial {

// Named fields. One that is missing reads as empty, or 0.
struct Message {
  Message& Set(const std::string& key, const std::string& text);
  Message& Set(const std::string& key, double number);
  std::string Text(const std::string& key) const;
  double Number(const std::string& key) const;

  std::map<std::string, std::string> fields;
};

class Channel {
 public:
  explicit Channel(Socket socket);

  const Socket& socket() const { return socket_; }

  // Starts mutual TLS. The client names the host that it expects; the server
  // passes an empty name.
  absl::Status Secure(const Tls& tls, const std::string& expected_host);

  absl::Status Send(const Message& message);
  absl::StatusOr<Message> Receive();

  // Bare bytes, on a channel that carries no messages.
  absl::Status SendAll(std::span<const std::byte> bytes);
  absl::Status ReceiveAll(std::span<std::byte> bytes);

 private:
  absl::StatusOr<size_t> ReceiveSome(std::span<std::byte> bytes);

  Socket socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string received_;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_CHANNEL_H_
