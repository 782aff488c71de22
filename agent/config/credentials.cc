#include "agent/config/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <array>
#include <fstream>
#include <memory>

#include <openssl/ssl.h>
#include <algorithm>
#include <tuple>
#include <vector>
#include "absl/cleanup/cleanup.h"
#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::config {
namespace {

constexpr size_t kMaxFileBytes = 1 << 20;

absl::StatusOr<std::string> ReadFile(std::string_view field,
                                     const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 4096> block;
  while (file.good() && text.size() <= kMaxFileBytes) {
    text.append(block.data(), file.read(block.data(), block.size()).gcount());
  }
  if (!file.is_open() || file.bad()) {
    return Invalid("cannot read the TLS ", field, " \"", Printable(path),
                   "\": ", LastError());
  }
  if (text.size() > kMaxFileBytes) {
    return Invalid("the TLS ", field, " \"", Printable(path), "\" has over ",
                   kMaxFileBytes, " bytes");
  }
  return text;
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> Reader(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), pem.size()), BIO_vfree};
}

// With no callback, OpenSSL would ask for a passphrase on the terminal.
int NoPassphrase(char* /*out*/, int /*size*/, int /*mode*/, void* /*data*/) {
  return -1;
}

absl::StatusOr<std::vector<Owned<X509>>> Certificates(std::string_view field,
                                                      const std::string& path,
                                                      const std::string& pem) {
  std::vector<Owned<X509>> all;
  const Owned<BIO> reader = Reader(pem);
  ERR_clear_error();
  while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase,
                                            nullptr)) {
    all.emplace_back(next, X509_free);
  }
  const bool at_end =
      ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  if (at_end && !all.empty()) return all;
  return Invalid("the TLS ", field, " \"", Printable(path),
                 at_end ? "\" holds no PEM certificate"
                        : "\" has a certificate that is cut short or damaged");
}

absl::Time ExpiryOf(const Owned<X509>& certificate) {
  std::tm time = {};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate.get()), &time);
  return absl::FromTM(time, absl::UTCTimeZone());
}

absl::StatusOr<Credentials> ReadFiles(const Tls& tls) {
  Credentials pem;
  KVFERRY_ASSIGN_OR_RETURN(pem.cert, ReadFile("cert", tls.cert));
  KVFERRY_ASSIGN_OR_RETURN(pem.key, ReadFile("key", tls.key));
  KVFERRY_ASSIGN_OR_RETURN(pem.ca, ReadFile("ca", tls.ca));
  return pem;
}

// Also sets the expiry.
absl::Status CheckContents(const Tls& tls, Credentials& pem) {
  const absl::Cleanup clear = ERR_clear_error;
  KVFERRY_ASSIGN_OR_RETURN(const auto chain,
                           Certificates("cert", tls.cert, pem.cert));
  KVFERRY_ASSIGN_OR_RETURN(const auto cas, Certificates("ca", tls.ca, pem.ca));
  const Owned<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Reader(pem.key).get(), nullptr, NoPassphrase,
                              nullptr),
      EVP_PKEY_free);
  if (key == nullptr) {
    return Invalid("the TLS key \"", Printable(tls.key),
                   "\" holds no PEM private key without a passphrase");
  }
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    return Invalid("the TLS key \"", Printable(tls.key),
                   "\" does not belong to the cert \"", Printable(tls.cert),
                   "\"");
  }
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()),
                                         SSL_CTX_free);
  bool accepted = context != nullptr &&
                  SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1;
  for (size_t i = 1; i < chain.size() && accepted; ++i) {
    accepted = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  for (size_t i = 0; i < cas.size() && accepted; ++i) {
    accepted = X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()),
                                   cas[i].get()) == 1;
  }
  accepted = accepted && SSL_CTX_use_PrivateKey(context.get(), key.get()) == 1;
  if (!accepted) {
    const char* why = ERR_reason_error_string(ERR_peek_last_error());
    return Invalid("OpenSSL refuses the TLS cert \"", Printable(tls.cert),
                   "\": ", why != nullptr ? why : "it gives no reason",
                   "; issue one with an EC key, or RSA of 2,048 bits");
  }
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context.get(),
                           "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384");
  SSL_CTX_set_verify(context.get(),
                     SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                     nullptr);
  SSL_CTX_set_num_tickets(context.get(), 0);
  pem.context = context;
  pem.expiry =
      std::min(ExpiryOf(*std::ranges::min_element(chain, {}, ExpiryOf)),
               ExpiryOf(*std::ranges::max_element(cas, {}, ExpiryOf)));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> ReadCredentials(const Tls& tls) {
  KVFERRY_ASSIGN_OR_RETURN(Credentials pem, ReadFiles(tls));
  KVFERRY_RETURN_IF_ERROR(CheckContents(tls, pem));
  return pem;
}

std::shared_ptr<const Credentials> RotatingCredentials::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void RotatingCredentials::Refresh() {
  auto fresh = ReadFiles(tls_);
  absl::Status fault = fresh.status();
  const auto old = current();
  if (fresh.ok() && std::tie(fresh->cert, fresh->key, fresh->ca) !=
                        std::tie(old->cert, old->key, old->ca)) {
    fault = CheckContents(tls_, *fresh);
    const std::lock_guard lock(mutex_);
    if (fault.ok())
      current_ = std::make_shared<const Credentials>(*std::move(fresh));
  }
  if (!fault.ok() && fault != fault_) {
    telemetry::Log(telemetry::Level::kWarning, fault.message(),
                   "; using the last good certificate");
  }
  fault_ = std::move(fault);
}

}  // namespace kvferry::config
