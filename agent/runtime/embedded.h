// An agent whose engine runs in this process.
#ifndef KVFERRY_AGENT_RUNTIME_EMBEDDED_H_
#define KVFERRY_AGENT_RUNTIME_EMBEDDED_H_

#include <memory>
#include <string>

#include "agent/runtime/backend.h"

namespace kvferry::runtime {

class Engine;

class EmbeddedAgent final : public AgentState {
 public:
  static absl::StatusOr<std::shared_ptr<EmbeddedAgent>> Start(
      const AgentOptions& options);

  explicit EmbeddedAgent(std::shared_ptr<Engine> engine);
  ~EmbeddedAgent() override;

  const Birthplace& birthplace() const override;
  Activity& activity() override;
  const std::shared_ptr<Completions>& completions() override;

  const std::string& address() const override { return address_; }
  const std::string& listen_address() const override { return listen_address_; }
  const std::string& http_address() const override;
  absl::StatusOr<std::shared_ptr<PoolState>> Register(PoolSpec spec) override;
  absl::Status Renew(Tickets tickets) override;
  absl::Status Release(Tickets tickets, int rank, int ranks) override;
  absl::StatusOr<std::shared_ptr<BorrowState>> Borrow(
      const std::string& ticket, const BorrowOptions& options) override;
  Stats GetStats() override;
  std::string Metrics() override;
  void Close() override;

  // For a call that an attached engine has refused itself.
  void CountRefusal(std::string_view reason);

 private:
  const std::shared_ptr<Engine> engine_;
  const std::string address_;
  const std::string listen_address_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_EMBEDDED_H_
