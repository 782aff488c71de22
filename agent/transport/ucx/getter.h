// One-sided reads over an rdma link.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_GETTER_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_GETTER_H_

#include <functional>
#include <memory>
#include <vector>

#include "agent/transport/ucx/get_window.h"
#include "agent/transport/ucx/nic_registration.h"
#include "agent/transport/ucx/rails.h"
#include "agent/transport/ucx/ucx.h"

namespace kvferry::transport {

// The NIC writes a get straight into a pool, and only its own completion of
// that get proves that it has stopped. So a getter keeps the link's worker for
// as long as a get is under way, whatever becomes of the session. It hurries
// them by severing the link, which makes the NIC complete them as failed.
//
// For the loop's thread.
class Getter : public std::enable_shared_from_this<Getter> {
 public:
  // A peer's keys, unpacked for this link.
  struct Keys;

  // Fails unless the NIC itself would serve gets on this link, which must have
  // carried a message both ways.
  static absl::StatusOr<std::shared_ptr<Getter>> Create(
      Executor& loop, std::shared_ptr<UcxLink> link);

  Getter(Executor& loop, std::shared_ptr<UcxLink> link, Rails lanes);

  // What a destination is registered with.
  const std::shared_ptr<UcxContext>& context() const {
    return link_->context();
  }

  uint64_t local_domains() const { return lanes_.local_domains; }

  // These two fail where UCX would have to emulate gets of that memory.
  absl::StatusOr<std::shared_ptr<const Keys>> Import(
      const std::vector<SpanKey>& keys) const;
  absl::Status CheckDestination(const Registered& registered) const;

  // `done` is posted to the loop
  // once none can write any more, and `to` must live until then. For `wanted`,
  // see GetWindow.
  void Read(const std::shared_ptr<const Keys>& from, const Registered& to,
            std::vector<Get> gets, std::function<bool()> wanted,
            std::function<void(const absl::Status&)> done);

  // The session is over: the link's receiver is not called again, and every
  // read fails.
  void Close();

 private:
  void Fail(const absl::Status& why);
  void Watch();

  Executor& loop_;
  const std::shared_ptr<UcxLink> link_;
  const Rails lanes_;
  GetWindow window_;
  Executor::Timer watchdog_;
  uint64_t ended_before_ = 0;  // When the watchdog last looked.
  int quiet_seconds_ = 0;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_GETTER_H_
