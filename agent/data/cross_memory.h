// The way of a puller on the same host, for long pieces of ordinary memory: the
// kernel copies them out of the source's process.
#ifndef KVFERRY_AGENT_DATA_CROSS_MEMORY_H_
#define KVFERRY_AGENT_DATA_CROSS_MEMORY_H_

#include <array>

#include "agent/data/device_queue.h"
#include "agent/data/joint_read.h"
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

// Whether the number means the source here, and the kernel lets this process
// read it. It does not under Yama, or in another PID namespace.
bool CanRead(const v1::Process& process, const plan::Geometry& source,
             const Challenge& challenge);

// From pool to pool.
std::unique_ptr<PoolReader> CrossMemoryReader(const v1::Process& process,
                                              DeviceQueue& queue);

// Whether each page of each step is one run of bytes: long enough for the
// kernel to copy, and short enough for a core's cache.
bool SuitsWholePages(const plan::Plan& plan);

// For a joint read of such a plan. Whole pages go to a buffer, and the copies
// run from there.
HostPages WholePagesOf(const v1::Process& process, uint64_t serial);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_CROSS_MEMORY_H_
