// Plain TCP connections that carry one buffer side by side, for a ceiling.
#ifndef KVFERRY_TRIAL_RIG_STREAMS_H_
#define KVFERRY_TRIAL_RIG_STREAMS_H_

#include <deque>
#include <functional>

#include "trial/rig/channel.h"

namespace kvferry::trial {

// Runs `work(part, its bytes)` for equal parts of the bytes, each on a thread
// of its own.
absl::Status InParts(
    std::span<std::byte> bytes, int parts,
    const std::function<absl::Status(int, std::span<std::byte>)>& work);

class Streams {
 public:
  static constexpr int kCount = 8;

  // With `tls`, they are OpenSSL's, and `name` is the server's.
  absl::Status Connect(const Address& address, const std::optional<Tls>& tls,
                       const std::string& name);
  absl::Status Accept(const Socket& listener, const std::optional<Tls>& tls);

  // Over the first `count` of them.
  absl::Status Send(std::span<std::byte> bytes, int count);
  absl::Status Receive(std::span<std::byte> bytes, int count);

 private:
  absl::Status Open(const std::function<absl::StatusOr<Socket>()>& next,
                    const std::optional<Tls>& tls, const std::string& name);

  std::deque<Channel> channels_;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_STREAMS_H_
