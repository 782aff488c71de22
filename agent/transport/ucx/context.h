// A UCX context, set up for one transport.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_CONTEXT_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "agent/base/transports.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

// Ample for a context or a worker. UCX aborts where it finds none free.
inline constexpr int kFilesForUcx = 32;

class UcxContext {
 public:
  struct Tuning {
    Link::Flow flow;
    uint32_t segment_bytes;  // Holds a whole chunk.

    bool verbs = false;
  };

  // Settings are made here and not in the environment, which belongs to the
  // engine's own use of UCX.
  static absl::StatusOr<std::shared_ptr<UcxContext>> CreateShm();
  // `nics` is a list for UCX_NET_DEVICES.
  static absl::StatusOr<std::shared_ptr<UcxContext>> CreateRdma(
      const std::string& nics, Side side, bool gpus);

  UcxContext(ucp_context_h handle, const Tuning& tuning)
      : handle_(handle), tuning_(tuning) {}
  UcxContext(const UcxContext&) = delete;
  ~UcxContext() { ucp_cleanup(handle_); }

  ucp_context_h handle() const { return handle_; }
  const Tuning& tuning() const { return tuning_; }

  std::string nics;  // Set once, at its start.

 private:
  ucp_context_h handle_;
  Tuning tuning_;
};

absl::Status UcxError(std::string_view action, ucs_status_t status);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_CONTEXT_H_
