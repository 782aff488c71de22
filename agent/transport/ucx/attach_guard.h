// UCX maps a peer's shm queue from /proc/PID/fd/N, and writes to it without
// checking what that is. Once the peer has closed its link, the number may be
// any file of its engine's. So each link has a guard, a memfd with a random
// name: the peer locks it while it maps, and the link closes it first.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_ATTACH_GUARD_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_ATTACH_GUARD_H_

#include <memory>

#include "absl/status/statusor.h"
#include "agent/base/file.h"
#include "agent/memory/shared_memory.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

class AttachGuard {
 public:
  // Fills in `local.guard`.
  absl::Status Raise(Endpoint& local);

  // Once the peer has been heard on the link, it has mapped all that it will.
  void OnHeard() { file_.reset(); }

  // False while a peer is mapping, and the link's descriptors must stay open.
  // Once it is true, no peer starts to.
  bool Close();

  // The remote link stays open while the result lives.
  static absl::StatusOr<File> Hold(const Endpoint::Guard& remote);

 private:
  std::shared_ptr<const memory::SharedMemory> file_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_ATTACH_GUARD_H_
