// Large buffers, and what this process uses beyond them.
#ifndef KVFERRY_TRIAL_RIG_BUFFER_H_
#define KVFERRY_TRIAL_RIG_BUFFER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kvferry/memory.h"
#include "trial/pools/memory.h"

namespace kvferry::trial {

// Ordinary memory asks for transparent huge pages, as NumPy does.
absl::StatusOr<Memory> AllocateBuffer(MemoryKind kind, int64_t bytes);

// The same with every byte written, for a ceiling.
absl::StatusOr<Memory> AllocateFiller(MemoryKind kind, int64_t bytes);

// Refuses more than the machine has free, which would end in the OOM killer.
absl::Status CheckRoom(double bytes);

// Starts a new measurement of PeakBytesBeyondBuffers.
void ResetPeak();

// The most resident memory since ResetPeak, less the live buffers, which must
// have been written all over, and less the peers' pools that are mapped.
int64_t PeakBytesBeyondBuffers();

// User and system time of all of this process's threads.
double CpuSeconds();
// Of its agents' loops alone.
double LoopCpuSeconds();

// Seconds on a steady clock.
double Now();

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_BUFFER_H_
