#include "agent/data/stream.h"

#include <cstring>

namespace kvferry::data {
namespace {

void SendChunk(const core::OutgoingChunk& chunk, transport::Link& link,
               transport::Link::Fill write_payload) {
  const size_t bytes = core::kChunkHeaderBytes + chunk.task.bytes;
  link.SendChunk(bytes, [&](std::byte* message) {
    write_payload(message + core::kChunkHeaderBytes);
    core::SealChunk(chunk.header, chunk.verify, {message, bytes});
  });
}

}  // namespace

bool SendPages(
    const core::OutgoingChunk& chunk, DeviceQueue& queue,
    const std::function<transport::Link*(const core::OutgoingChunk&)>& link,
    const std::function<void(const core::OutgoingChunk&, const absl::Status&)>&
        done) {
  if (queue.host_accessible()) {
    transport::Link& to = *link(chunk);
    const auto stores = to.flow().in_receivers_memory
                            ? kernels::Stores::kStreaming
                            : kernels::Stores::kCached;
    SendChunk(chunk, to, [&](std::byte* payload) {
      queue.PackNow(chunk.task, stores, payload);
    });
    return true;
  }
  queue.Pack(chunk.task, [chunk, link, done](const absl::Status& status,
                                             const std::byte* payload) {
    if (transport::Link* to = status.ok() ? link(chunk) : nullptr)
      SendBytes(chunk, payload, *to);
    done(chunk, status);
  });
  return false;
}

void SendBytes(const core::OutgoingChunk& chunk, const void* payload,
               transport::Link& link) {
  SendChunk(chunk, link,
            [&](std::byte* to) { std::memcpy(to, payload, chunk.task.bytes); });
}

}  // namespace kvferry::data
