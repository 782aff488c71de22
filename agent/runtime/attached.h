// An agent whose work a sidecar does.
#ifndef KVFERRY_AGENT_RUNTIME_ATTACHED_H_
#define KVFERRY_AGENT_RUNTIME_ATTACHED_H_

#include <memory>
#include <string>

#include "agent/runtime/backend.h"

namespace kvferry::runtime {

class Attachment;

class AttachedAgent final : public AgentState {
 public:
  static absl::StatusOr<std::shared_ptr<AgentState>> Start(
      const AgentOptions& options);

  explicit AttachedAgent(std::shared_ptr<Attachment> attachment)
      : attachment_(std::move(attachment)) {}
  ~AttachedAgent() override;

  const Birthplace& birthplace() const override;
  Activity& activity() override;
  const std::shared_ptr<Completions>& completions() override;

  const std::string& address() const override;
  const std::string& listen_address() const override;
  const std::string& http_address() const override;
  absl::StatusOr<std::shared_ptr<PoolState>> Register(PoolSpec spec) override;
  absl::Status Renew(Tickets tickets) override;
  absl::Status Release(Tickets tickets, int rank, int ranks) override;
  absl::StatusOr<std::shared_ptr<BorrowState>> Borrow(
      const std::string& ticket, const BorrowOptions& options) override;
  Stats GetStats() override;
  std::string Metrics() override;
  void Close() override;

 private:
  const std::shared_ptr<Attachment> attachment_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_ATTACHED_H_
