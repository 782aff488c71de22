// Links over UCX active messages.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_UCX_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_UCX_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <vector>
#include "absl/status/statusor.h"
#include "agent/base/background.h"
#include "agent/base/loop.h"
#include "agent/base/transports.h"
#include "agent/telemetry/counters.h"
#include "agent/transport/link.h"

struct ucp_ep;

namespace kvferry::transport {

class UcxContext;

// Each link has a UCX worker of its own. A worker's shared-memory queue is one
// ring for all its senders, which a peer frozen in mid-write would block; and
// destroying a worker frees all that a dead peer held.
// The methods here are for one-sided reads, which may outlive its receiver.
class UcxLink : public DataLink {
 public:
  virtual const std::shared_ptr<UcxContext>& context() const = 0;
  virtual ucp_ep* endpoint() const = 0;        // Null once severed.
  virtual uint64_t local_domains() const = 0;  // As in Rails.
  virtual Loop::Poller* poller() = 0;
  // The receiver is not called again.
  virtual void Detach() = 0;
  // Breaks the link, and closes its endpoint by force. Not from inside it.
  virtual void Sever(const absl::Status& why) = 0;
};

// For the loop's thread only. It opens nothing until the first link.
class Ucx {
 public:
  using Opened = std::function<void(absl::StatusOr<std::shared_ptr<UcxLink>>)>;

  Ucx(Loop& loop, telemetry::Counters& counters)
      : loop_(loop), counters_(counters) {}
  Ucx(const Ucx&) = delete;
  ~Ucx() { background_->Stop(); }

  // Calls `opened` before it returns, except for rdma. Opening NICs is slow, so
  // those links are made and destroyed on another thread, and `opened` runs
  // later, on the loop, unless the receiver is gone by then.
  void Open(Transport kind, const std::shared_ptr<Link::Receiver>& receiver,
            Side side, const NicChoice& nics, Opened opened);

  // The address is empty where it is unknown.
  void AddGpu(int place, std::string pci_address) {
    gpus_[place] = std::move(pci_address);
  }

 private:
  absl::StatusOr<std::shared_ptr<UcxLink>> OpenShm(Link::Receiver& receiver);
  void OpenRdma(std::weak_ptr<Link::Receiver> receiver, Side side,
                const NicChoice& choice, Opened opened);
  // For the background thread.
  absl::StatusOr<std::shared_ptr<UcxContext>> RdmaContext(
      Side side, bool gpus,
      const absl::StatusOr<std::vector<std::string>>& nics);

  Loop& loop_;
  telemetry::Counters& counters_;
  std::shared_ptr<UcxContext> shm_context_;
  std::map<int, std::string> gpus_;
  std::map<std::string, std::shared_ptr<UcxContext>> rdma_contexts_;
  // A link may outlive this object.
  const std::shared_ptr<Background> background_ =
      std::make_shared<Background>("kvferry-rdma");
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_UCX_H_
