// Finds the best link to a source that works.
#ifndef KVFERRY_AGENT_RUNTIME_HANDSHAKE_H_
#define KVFERRY_AGENT_RUNTIME_HANDSHAKE_H_

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "agent/core/ticket.h"
#include "agent/runtime/inlet.h"

namespace kvferry::runtime {

// Greets the source, then tries each transport that both sides allow: attaches
// it, and sends a ping through it. Its request ids are below kHandshakeIds.
class Handshake {
 public:
  static constexpr uint64_t kHandshakeIds = 32;

  struct Outcome {
    transport::Kind kind;
    int64_t window;
    bool same_host;
    // Plain TCP that leaves the host, whose own checksum misses much damage.
    bool digests;
    bool cuda_ipc;  // Both allow it, on one host.
    // Why each transport failed that was tried. Empty where none did.
    std::string failures;
    // Why no transport works. Releases and renewals still get through, on the
    // control connection.
    absl::Status unusable;
    std::shared_ptr<transport::UcxLink> rdma;  // The link, where it is that.
  };

  // `handlers` are those of the UCX link, which this object goes on owning.
  Handshake(Context& context, control::Channel& channel, uint64_t incarnation,
            Inlet::Handlers handlers,
            std::function<void(absl::StatusOr<Outcome>)> done);

  void OnReply(const v1::Reply& reply);
  void OnLinkBroken(const absl::Status& why);
  // A few times a second, until done.
  void Tick();

  transport::Link& link() const;

 private:
  enum class State { kGreeting, kOpening, kAttaching, kProbing, kDone };

  void OnHello(const v1::Reply& reply);
  absl::Status OnAttach(const v1::Reply& reply);
  void TryNext();
  void SendAttach();
  void GiveUpLink(const absl::Status& why);
  void Finish(absl::StatusOr<Outcome> outcome);
  void Send(transport::Link& link, v1::Request request);

  Context& context_;
  control::Channel& channel_;
  const Inlet::Handlers handlers_;
  const std::function<void(absl::StatusOr<Outcome>)> done_;
  State state_ = State::kGreeting;
  uint64_t awaited_ = 1;  // The id of the reply that moves us on.
  Outcome outcome_{};
  v1::Hello source_;
  std::deque<transport::Kind> candidates_;
  std::vector<std::string> failures_;
  bool lacks_rdma_ = false;  // It was allowed, but this host has no device.
  int control_pongs_ = 0;
  std::shared_ptr<Inlet> inlet_;
  std::shared_ptr<transport::DataLink> data_link_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_HANDSHAKE_H_
