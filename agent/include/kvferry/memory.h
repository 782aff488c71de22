// Memory that other processes on this host can map.
#ifndef KVFERRY_MEMORY_H_
#define KVFERRY_MEMORY_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "kvferry/view.h"

namespace kvferry {

// Zeroed, page-aligned bytes. They last until the last copy of `owner` is
// gone; a pool that lies in them holds one.
struct Memory {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// A pool whose views all lie in such memory is read in place by peers on this
// host, and can be borrowed. kResourceExhausted names the limit that was hit.
absl::StatusOr<Memory> Allocate(size_t bytes);

}  // namespace kvferry

#endif  // KVFERRY_MEMORY_H_
