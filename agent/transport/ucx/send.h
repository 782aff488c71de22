// One active message on its way out.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_SEND_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_SEND_H_

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "agent/telemetry/counters.h"
#include "agent/transport/link.h"
#include "agent/transport/staging.h"

namespace kvferry::transport {

struct UcxSend {
  // A chunk's message is this much longer, so that the chunk can start on a
  // cache line of any buffer. The first byte says where it starts.
  static constexpr size_t kSlack = 64;

  // Empty where the message is malformed.
  static std::span<const std::byte> ChunkIn(std::span<const std::byte> message);

  // A datatype whose "buffer" is a UcxSend. If UCX asks for the whole chunk
  // while `fill` is set, the chunk is written once, where UCX wants it.
  static ucp_datatype_t FillingType();

  // Writes the chunk to `staging`, and lets go of `fill`.
  void Stage();
  void FillAligned(std::byte* message) const;

  size_t bytes = 0;
  std::string frame;
  std::optional<Link::Fill> fill;  // Only while SendChunk runs.
  std::unique_ptr<Staging> staging;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_SEND_H_
