#include "trial/rig/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/config/credentials.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

// A message is a line of key=value fields, escaped and separated by tabs.
constexpr size_t kMaxMessageBytes = 1 << 20;

std::string TlsError() {
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) {
    return std::generic_category().message(ERR_GET_REASON(error));
  }
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "the connection was closed or is silent";
}

}  // namespace

Message& Message::Set(const std::string& key, const std::string& text) {
  fields[key] = text;
  return *this;
}

Message& Message::Set(const std::string& key, double number) {
  return Set(key, absl::StrFormat("%.17g", number));
}

std::string Message::Text(const std::string& key) const {
  const auto found = fields.find(key);
  return found == fields.end() ? "" : found->second;
}

double Message::Number(const std::string& key) const {
  double number = 0;
  return absl::SimpleAtod(Text(key), &number) ? number : 0;
}

Channel::Channel(Socket socket)
    : socket_(std::move(socket)), ssl_(nullptr, SSL_free) {}

absl::Status Channel::Secure(const Tls& tls, const std::string& expected_host) {
  // OpenSSL writes without MSG_NOSIGNAL.
  std::signal(SIGPIPE, SIG_IGN);
  KVFERRY_ASSIGN_OR_RETURN(const config::Credentials credentials,
                           config::ReadCredentials(tls));
  ssl_.reset(SSL_new(credentials.context.get()));
  SSL* ssl = ssl_.get();
  SSL_set_fd(ssl, socket_.fd());
  const bool done = expected_host.empty()
                        ? SSL_accept(ssl) == 1
                        : SSL_set1_host(ssl, expected_host.c_str()) == 1 &&
                              SSL_connect(ssl) == 1;
  if (done) return absl::OkStatus();
  const auto verdict = SSL_get_verify_result(ssl);
  return Unavailable("the TLS handshake failed: ",
                     verdict == X509_V_OK
                         ? TlsError()
                         : X509_verify_cert_error_string(verdict));
}

absl::Status Channel::Send(const Message& message) {
  std::string line;
  for (const auto& [key, value] : message.fields) {
    line += Cat(key, "=", absl::CEscape(value), "\t");
  }
  line += '\n';
  return SendAll(std::as_bytes(std::span(line)));
}

absl::Status Channel::SendAll(std::span<const std::byte> bytes) {
  if (ssl_ == nullptr) return socket_.SendAll(bytes);
  for (size_t sent = 0; !bytes.empty(); bytes = bytes.subspan(sent)) {
    if (SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &sent) != 1)
      return Unavailable(TlsError());
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Channel::ReceiveSome(std::span<std::byte> bytes) {
  if (size_t got = 0; ssl_ != nullptr) {
    if (SSL_read_ex(ssl_.get(), bytes.data(), bytes.size(), &got) == 1)
      return got;
    return Unavailable(TlsError());
  }
  const ssize_t got =
      TEMP_FAILURE_RETRY(recv(socket_.fd(), bytes.data(), bytes.size(), 0));
  if (got <= 0) return SocketError(got);
  return got;
}

absl::Status Channel::ReceiveAll(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(const size_t got, ReceiveSome(bytes));
    bytes = bytes.subspan(got);
  }
  return absl::OkStatus();
}

absl::StatusOr<Message> Channel::Receive() {
  const auto strange = [] {
    return Unavailable("the peer does not speak this protocol");
  };
  while (received_.find('\n') == std::string::npos) {
    std::array<char, 4096> chunk;
    KVFERRY_ASSIGN_OR_RETURN(
        const size_t got,
        ReceiveSome(std::as_writable_bytes(std::span(chunk))));
    received_.append(chunk.data(), got);
    if (received_.size() > kMaxMessageBytes ||
        received_.find('\0') != std::string::npos) {
      return strange();
    }
  }
  const size_t end = received_.find('\n');
  const std::vector<std::string> fields =
      absl::StrSplit(received_.substr(0, end), '\t', absl::SkipEmpty());
  received_.erase(0, end + 1);
  Message message;
  for (const std::string& field : fields) {
    const size_t at = field.find('=');
    if (at == std::string::npos ||
        !absl::CUnescape(field.substr(at + 1),
                         &message.fields[field.substr(0, at)])) {
      return strange();
    }
  }
  return message;
}

}  // namespace kvferry::trial
