// The way of a puller on the same host, for long pieces of ordinary memory: the
// kernel copies them out of the source's process.
#ifndef KVFERRY_AGENT_DATA_CROSS_MEMORY_H_
#define KVFERRY_AGENT_DATA_CROSS_MEMORY_H_

#include <array>

#include "agent/data/device_queue.h"
#include "agent/data/pool_reader.h"

namespace kvferry::data {

// With shorter pieces, pinning each one's pages costs more than a second copy.
inline constexpr int64_t kMinCrossPieceBytes = 16 << 10;

// The puller's random bytes. Finding them in a process shows that its number
// means the source here too.
using Challenge = std::array<char, 16>;

// The source's half. `kept` must last as long as the session.
void DescribeProcess(const core::Pool& pool, const Challenge& kept,
                     v1::Process& process);

// Null where the kernel does not allow it, as under Yama or in another PID
// namespace.
std::unique_ptr<PoolReader> CrossMemoryReader(const plan::Geometry& source,
                                              const v1::Process& process,
                                              const Challenge& challenge,
                                              DeviceQueue& queue);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_CROSS_MEMORY_H_
