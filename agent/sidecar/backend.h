// An agent whose work a sidecar does.
#ifndef KVFERRY_AGENT_SIDECAR_BACKEND_H_
#define KVFERRY_AGENT_SIDECAR_BACKEND_H_

#include <memory>
#include <string>

#include "agent/api/backend.h"

namespace kvferry::sidecar {

class Attachment;

class SidecarBackend final : public api::Backend {
 public:
  static absl::StatusOr<std::shared_ptr<api::Backend>> Start(
      const AgentOptions& options);

  explicit SidecarBackend(std::shared_ptr<Attachment> attachment)
      : attachment_(std::move(attachment)) {}
  ~SidecarBackend() override;

  const api::ForkGuard& fork_guard() const override;
  api::Admission& admission() override;
  const std::shared_ptr<api::Completions>& completions() override;

  const std::string& address() const override;
  const std::string& listen_address() const override;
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

 private:
  const std::shared_ptr<Attachment> attachment_;
};

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_BACKEND_H_
