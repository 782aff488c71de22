// Links over one TCP connection, from the puller to the source.
//
// The source listens on a port of its own until the puller has connected and
// sent the secret. Each message then follows two 32-bit little-endian numbers:
// its size, and 0 for a frame or 1 for a chunk.
//
// UCX's TCP transport does not serve: it binds only an interface's first
// address, connects both ways, and can be crashed by a stranger's bytes.
#ifndef KVFERRY_AGENT_TRANSPORT_TCP_LINK_H_
#define KVFERRY_AGENT_TRANSPORT_TCP_LINK_H_

#include <memory>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/loop.h"
#include "agent/telemetry/counters.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

// Both are for the loop's thread.
absl::StatusOr<std::shared_ptr<DataLink>> ListenForTcpLink(
    Loop& loop, telemetry::Counters& counters, Link::Receiver& receiver,
    const AddressRange& where);

// `source` is the address that the control connection reached.
absl::StatusOr<std::shared_ptr<DataLink>> DialTcpLink(
    Loop& loop, telemetry::Counters& counters, Link::Receiver& receiver,
    const Ip& source);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_TCP_LINK_H_
