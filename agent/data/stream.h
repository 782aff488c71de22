// The way that always works: the source packs chunks, and sends them on a link.
#ifndef KVFERRY_AGENT_DATA_STREAM_H_
#define KVFERRY_AGENT_DATA_STREAM_H_

#include <functional>
#include <span>

#include "agent/core/source.h"
#include "agent/data/device_queue.h"
#include "agent/transport/link.h"

namespace kvferry::data {

// True if the pages have been read on return. Otherwise `done` follows. `link`
// is asked once the chunk can leave, and gives null if its peer has gone.
bool SendPages(
    const core::OutgoingChunk& chunk, DeviceQueue& queue,
    const std::function<transport::Link*(const core::OutgoingChunk&)>& link,
    const std::function<void(const core::OutgoingChunk&, const absl::Status&)>&
        done);

// For a payload that is there already.
void SendBytes(const core::OutgoingChunk& chunk, const void* payload,
               transport::Link& link);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_STREAM_H_
