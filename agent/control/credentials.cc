#include "agent/control/credentials.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <array>
#include <fstream>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "agent/base/status.h"

namespace kvferry::control {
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

template <typename T>
Owned<T> Parse(const std::string& pem,
               T* (*read)(BIO*, T**, pem_password_cb*, void*),
               void (*free)(T*)) {
  const Owned<BIO> bio(BIO_new_mem_buf(pem.data(), pem.size()), BIO_vfree);
  // With no callback, OpenSSL would ask for a passphrase on the terminal.
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  return {read(bio.get(), nullptr, no_passphrase, nullptr), free};
}

}  // namespace

absl::StatusOr<Credentials> ReadCredentials(const Tls& tls) {
  Credentials pem;
  KVFERRY_ASSIGN_OR_RETURN(pem.cert, ReadFile("cert", tls.cert));
  KVFERRY_ASSIGN_OR_RETURN(pem.key, ReadFile("key", tls.key));
  KVFERRY_ASSIGN_OR_RETURN(pem.ca, ReadFile("ca", tls.ca));
  const absl::Cleanup clear = ERR_clear_error;
  const auto cert = Parse(pem.cert, PEM_read_bio_X509, X509_free);
  const auto key = Parse(pem.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (cert == nullptr || !Parse(pem.ca, PEM_read_bio_X509, X509_free)) {
    return Invalid("the TLS ", cert == nullptr ? "cert \"" : "ca \"",
                   Printable(cert == nullptr ? tls.cert : tls.ca),
                   "\" holds no PEM certificate");
  }
  if (key == nullptr) {
    return Invalid("the TLS key \"", Printable(tls.key),
                   "\" holds no PEM private key without a passphrase");
  }
  if (X509_check_private_key(cert.get(), key.get()) != 1) {
    return Invalid("the TLS key \"", Printable(tls.key),
                   "\" does not belong to the cert \"", Printable(tls.cert),
                   "\"");
  }
  return pem;
}

}  // namespace kvferry::control
