// NVTX ranges, which Nsight Systems shows.
#ifndef KVFERRY_AGENT_DEVICE_RANGE_H_
#define KVFERRY_AGENT_DEVICE_RANGE_H_

#include <functional>
#include <string>

namespace kvferry::device {

// Returns what ends it, on any thread. Null where no profiler listens.
std::function<void()> StartRange(const std::string& name);

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_RANGE_H_
