// What `kvferry doctor` checks of this side's TLS files.
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "agent/base/status.h"
#include "cli/doctor.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

constexpr int kRenewWithinDays = 7;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Chain = Owned<STACK_OF(X509)>;

Chain ReadChain(const std::string& path) {
  Chain chain(sk_X509_new_null(),
              [](STACK_OF(X509)* all) { sk_X509_pop_free(all, X509_free); });
  const Owned<BIO> file(BIO_new_file(path.c_str(), "r"), BIO_vfree);
  while (X509* next = file == nullptr ? nullptr
                                      : PEM_read_bio_X509(file.get(), nullptr,
                                                          nullptr, nullptr)) {
    sk_X509_push(chain.get(), next);
  }
  return chain;
}

// X509_V_OK, or OpenSSL's reason.
int Verify(const Chain& chain, const std::string& ca, int purpose) {
  const Owned<X509_STORE> store(X509_STORE_new(), X509_STORE_free);
  X509_STORE_load_locations(store.get(), ca.c_str(), nullptr);
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  X509_STORE_CTX_init(check.get(), store.get(), sk_X509_value(chain.get(), 0),
                      chain.get());
  X509_STORE_CTX_set_purpose(check.get(), purpose);
  X509_verify_cert(check.get());
  return X509_STORE_CTX_get_error(check.get());
}

const char* FixFor(int reason) {
  switch (reason) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "renew it, or set the clock right";
    case X509_V_ERR_INVALID_PURPOSE:
      return "issue it with both usages, serverAuth and clientAuth";
    default:
      return "use a certificate that this authority signed, followed by any "
             "between the two";
  }
}

}  // namespace

Finding ExamineCertificate(const Tls& tls) {
  const Chain chain = ReadChain(tls.cert);
  X509* cert = sk_X509_value(chain.get(), 0);
  if (cert == nullptr) {
    return Finding::Fails("the file holds no certificate", "give a PEM file");
  }
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    if (const int reason = Verify(chain, tls.ca, purpose);
        reason != X509_V_OK) {
      return Finding::Fails(
          Cat("a peer with the same authority would refuse this certificate: ",
              X509_verify_cert_error_string(reason)),
          FixFor(reason));
    }
  }
  int days = 0;
  int seconds = 0;
  ASN1_TIME_diff(&days, &seconds, nullptr, X509_get0_notAfter(cert));
  Finding finding =
      Finding::Works(Cat("the certificate verifies, and expires in ",
                         days < 2 ? Cat(days * 24 + seconds / 3600, " hours")
                                  : Cat(days, " days")));
  if (days < kRenewWithinDays) finding.fixes.emplace_back("renew it in time");
  const char* name = tls.server_name.c_str();
  if (*name != '\0' && X509_check_host(cert, name, 0, 0, nullptr) != 1 &&
      X509_check_ip_asc(cert, name, 0) != 1) {
    finding.fixes.push_back(Cat("to be a source too, it needs the name ",
                                trial::Quoted(tls.server_name)));
  }
  return finding;
}

}  // namespace kvferry::cli
