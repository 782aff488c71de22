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

using Context = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

std::string TlsError() {
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) {
    return std::generic_category().message(ERR_GET_REASON(error));
  }
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "the connection was closed or is silent";
}

absl::StatusOr<Context> MakeContext(const Tls& tls) {
  Context context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* made = context.get();
  // The agent's own check explains a bad file, and asks for no passphrase.
  KVFERRY_RETURN_IF_ERROR(config::ReadCredentials(tls).status());
  if (SSL_CTX_use_certificate_chain_file(made, tls.cert.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(made, tls.key.c_str(), SSL_FILETYPE_PEM) !=
          1 ||
      SSL_CTX_load_verify_locations(made, tls.ca.c_str(), nullptr) != 1) {
    return Invalid("cannot load the TLS files: ", TlsError());
  }
  SSL_CTX_set_min_proto_version(made, TLS1_2_VERSION);
  SSL_CTX_set_verify(made, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                     nullptr);
  return context;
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
  KVFERRY_ASSIGN_OR_RETURN(const Context context, MakeContext(tls));
  ssl_.reset(SSL_new(context.get()));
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
  if (ssl_ == nullptr) return socket_.SendAll(std::as_bytes(std::span(line)));
  if (SSL_write(ssl_.get(), line.data(), line.size()) > 0) {
    return absl::OkStatus();
  }
  return Unavailable(TlsError());
}

absl::StatusOr<Message> Channel::Receive() {
  const auto strange = [] {
    return Unavailable("the peer does not speak this protocol");
  };
  while (received_.find('\n') == std::string::npos) {
    std::array<char, 4096> chunk;
    const ssize_t got = ssl_ != nullptr
                            ? SSL_read(ssl_.get(), chunk.data(), chunk.size())
                            : TEMP_FAILURE_RETRY(recv(
                                  socket_.fd(), chunk.data(), chunk.size(), 0));
    if (got <= 0) {
      return ssl_ != nullptr ? Unavailable(TlsError()) : SocketError(got);
    }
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
