// Memory for one message on its way.
#ifndef KVFERRY_AGENT_TRANSPORT_STAGING_H_
#define KVFERRY_AGENT_TRANSPORT_STAGING_H_

#include <cstddef>
#include <memory>

#include "agent/telemetry/counters.h"

namespace kvferry::transport {

// Aligned to a cache line. The constructor throws std::bad_alloc.
class Staging {
 public:
  Staging(size_t bytes, telemetry::Counters& counters)
      : lines_(new Line[bytes / sizeof(Line) + 1]),
        size_(bytes),
        held_(counters, telemetry::Counter::kStagingBytes, bytes) {}

  std::byte* data() const { return lines_[0].bytes; }
  size_t size() const { return size_; }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  std::unique_ptr<Line[]> lines_;
  size_t size_;
  telemetry::Held held_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_STAGING_H_
