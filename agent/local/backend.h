// The backend of an embedded agent.
#ifndef KVFERRY_AGENT_LOCAL_BACKEND_H_
#define KVFERRY_AGENT_LOCAL_BACKEND_H_

#include <memory>
#include <string>

#include "agent/api/backend.h"
#include "agent/local/engines.h"

namespace kvferry::local {

class LocalAgent;

class LocalBackend final : public api::Backend {
 public:
  static absl::StatusOr<std::shared_ptr<LocalBackend>> Start(
      const AgentOptions& options);

  explicit LocalBackend(std::shared_ptr<LocalAgent> local);
  ~LocalBackend() override;

  const api::ForkGuard& fork_guard() const override;
  api::Admission& admission() override;
  const std::shared_ptr<api::Completions>& completions() override;

  const std::string& address() const override { return address_; }
  const std::string& listen_address() const override { return listen_address_; }
  const std::string& http_address() const override;
  absl::StatusOr<std::shared_ptr<api::PoolState>> Register(
      api::PoolSpec spec) override;
  absl::Status Renew(api::Tickets tickets) override;
  absl::Status Release(api::Tickets tickets, int rank, int ranks) override;
  absl::StatusOr<std::shared_ptr<api::BorrowState>> Borrow(
      const std::string& ticket, const BorrowOptions& options) override;
  absl::StatusOr<std::string> Lookup(const std::string& address,
                                     const std::string& label, Duration timeout,
                                     const Interrupted& interrupted) override;
  absl::Status CheckPeer(const Address& peer) const override;
  Stats GetStats() override;
  std::string Metrics() override;
  void Close() override;

  Engines& engines();

  // Frees a pool's labels ahead of its closing.
  void Unpublish(uint32_t pool);

  // For a call that an attached engine has refused itself.
  void CountRefusal(std::string_view reason);

 private:
  const std::shared_ptr<LocalAgent> local_;
  const std::string address_;
  const std::string listen_address_;
};

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_BACKEND_H_
