#include "agent/transport/tcp/socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>

#include "agent/base/address.h"
#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

// Many records then take one system call.
constexpr int kTlsBufferBytes = 256 << 10;
// Well within what RFC 8446 allows one AES-GCM key.
constexpr uint64_t kBytesPerKey = uint64_t{64} << 30;

}  // namespace

Socket::~Socket() {
  SSL_free(tls_);
  shutdown(fd(), SHUT_RDWR);  // A forked child may have a copy.
}

void Socket::StartTls(const std::shared_ptr<ssl_ctx_st>& context,
                      const std::string& server) {
  tls_ = SSL_new(context.get());
  bool ready = tls_ != nullptr && SSL_set_fd(tls_, fd()) == 1;
  if (ready && server.empty()) {
    BIO* buffer = BIO_new(BIO_f_buffer());
    ready = buffer != nullptr &&
            BIO_set_write_buffer_size(buffer, kTlsBufferBytes) == 1 &&
            BIO_up_ref(SSL_get_wbio(tls_)) == 1;
    ready ? SSL_set0_wbio(tls_, BIO_push(buffer, SSL_get_wbio(tls_)))
          : BIO_vfree(buffer);
    SSL_set_accept_state(tls_);
  } else if (ready) {
    SSL_set_read_ahead(tls_, 1);
    SSL_set_default_read_buffer_len(tls_, kTlsBufferBytes);
    ready = Ip::Parse(server) ? X509_VERIFY_PARAM_set1_ip_asc(
                                    SSL_get0_param(tls_), server.c_str()) == 1
                              : SSL_set1_host(tls_, server.c_str()) == 1;
    SSL_set_connect_state(tls_);
  }
  if (!ready) status_ = Exhausted("OpenSSL cannot start a connection");
}

bool Socket::Write(std::span<const std::byte> bytes, size_t& done) {
  while (status_.ok() && done < bytes.size()) {
    const std::span<const std::byte> rest = bytes.subspan(done);
    const ssize_t sent =
        tls_ != nullptr ? SSL_write(tls_, rest.data(), rest.size())
                        : send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (!Moved(sent, /*writing=*/true)) return false;
    done += sent;
    since_new_key_ += sent;
    if (tls_ != nullptr && since_new_key_ > kBytesPerKey) {
      since_new_key_ = 0;
      SSL_key_update(tls_, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
  }
  if (!status_.ok() || tls_ == nullptr || BIO_flush(SSL_get_wbio(tls_)) == 1)
    return status_.ok();
  wants_to_write_ = true;
  if (!BIO_should_retry(SSL_get_wbio(tls_)))
    status_ = Unavailable("a connection failed: ", LastError());
  return false;
}

bool Socket::Read(std::span<std::byte> bytes, size_t& done) {
  while (status_.ok() && done < bytes.size()) {
    const std::span<std::byte> rest = bytes.subspan(done);
    const ssize_t got = tls_ != nullptr
                            ? SSL_read(tls_, rest.data(), rest.size())
                            : recv(fd(), rest.data(), rest.size(), 0);
    if (!Moved(got, /*writing=*/false)) return false;
    done += got;
  }
  return status_.ok();
}

bool Socket::Moved(ssize_t result, bool writing) {
  wants_to_write_ = false;
  if (result > 0) return true;
  const int error = tls_ != nullptr ? SSL_get_error(tls_, result)
                    : result == 0 || (errno != EAGAIN && errno != EINTR)
                        ? SSL_ERROR_SYSCALL
                    : writing ? SSL_ERROR_WANT_WRITE
                              : SSL_ERROR_WANT_READ;
  wants_to_write_ = error == SSL_ERROR_WANT_WRITE;
  if (wants_to_write_ || error == SSL_ERROR_WANT_READ) return false;
  const char* reason = error == SSL_ERROR_SSL
                           ? ERR_reason_error_string(ERR_peek_last_error())
                           : nullptr;
  status_ = Unavailable("a connection failed: ", reason != nullptr ? reason
                                                 : result == 0 ? "it was closed"
                                                               : LastError());
  ERR_clear_error();
  return false;
}

}  // namespace kvferry::transport
