// Reads the files of mutual TLS, and follows their rotation.
#ifndef KVFERRY_AGENT_CONFIG_CREDENTIALS_H_
#define KVFERRY_AGENT_CONFIG_CREDENTIALS_H_

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/agent.h"

struct ssl_ctx_st;

namespace kvferry::config {

struct Credentials {
  // PEM text.
  std::string cert;
  std::string key;
  std::string ca;
  // Of the certificate, or of its chain or the last CA if that is sooner.
  absl::Time expiry = absl::InfiniteFuture();
  // For either end of a TLS 1.3 connection, which it makes prove who it is.
  std::shared_ptr<ssl_ctx_st> context;
};

// Checks that each file holds what it should, whole, that the key is the
// certificate's, and that OpenSSL accepts them. gRPC would abort, or fail every
// handshake.
absl::StatusOr<Credentials> ReadCredentials(const Tls& tls);

// The last good contents of the files. Thread-safe.
class RotatingCredentials {
 public:
  RotatingCredentials(Tls tls, Credentials first)
      : tls_(std::move(tls)),
        current_(std::make_shared<const Credentials>(std::move(first))) {}

  std::shared_ptr<const Credentials> current() const;

  // Reads the files again, and warns once of each fault. For one thread.
  void Refresh();

 private:
  const Tls tls_;
  absl::Status fault_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Credentials> current_;
};

}  // namespace kvferry::config

#endif  // KVFERRY_AGENT_CONFIG_CREDENTIALS_H_
