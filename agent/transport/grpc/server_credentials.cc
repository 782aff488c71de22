#include "agent/transport/grpc/server_credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/grpcpp.h>

namespace kvferry::transport {
namespace {

// gRPC's C++ API has only a watcher of its own, which loads files unchecked.
// Its C API has a callback.
#if defined(GRPC_CPP_VERSION_MINOR) && GRPC_CPP_VERSION_MINOR >= 63
class FromCApi final : public grpc::ServerCredentials {
 public:
  explicit FromCApi(grpc_server_credentials* owned)
      : ServerCredentials(owned) {}
};
#else
class FromCApi final : public grpc::ServerCredentials {
 public:
  explicit FromCApi(grpc_server_credentials* owned) : owned_(owned) {}
  ~FromCApi() override { grpc_server_credentials_release(owned_); }

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*unused*/) override {
  }

 private:
  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), owned_);
  }

  grpc_server_credentials* const owned_;
};
#endif

}  // namespace

std::shared_ptr<grpc::ServerCredentials> ServerCredentials::ForGrpc() {
  const auto fetch = [](void* data,
                        grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<ServerCredentials*>(data);
    const std::lock_guard lock(self.mutex_);
    const auto pem = self.source_.current();
    if (std::exchange(self.given_, pem) == pem) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair = {pem->key.c_str(),
                                             pem->cert.c_str()};
    *config =
        grpc_ssl_server_certificate_config_create(pem->ca.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  };
  return std::make_shared<FromCApi>(
      grpc_ssl_server_credentials_create_with_options(
          grpc_ssl_server_credentials_create_options_using_config_fetcher(
              GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, fetch,
              this)));
}

}  // namespace kvferry::transport
