// The kinds of memory that a pool can lie in.
#ifndef KVFERRY_TRIAL_POOLS_MEMORY_H_
#define KVFERRY_TRIAL_POOLS_MEMORY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/text.h"

namespace kvferry::trial {

enum class MemoryKind {
  kHost,    // Ordinary memory.
  kShared,  // From kvferry::Allocate, which peers on the host can map.
  kCuda,
};

// By MemoryKind.
inline std::vector<std::string> MemoryKindNames() {
  return {"host", "shared", "cuda"};
}

inline std::string Name(MemoryKind kind) {
  return MemoryKindNames()[static_cast<int>(kind)];
}

inline absl::StatusOr<MemoryKind> FindMemoryKind(const std::string& name) {
  const auto index = Choose("kind of memory", name, MemoryKindNames());
  if (!index.ok()) return index.status();
  return static_cast<MemoryKind>(*index);
}

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_MEMORY_H_
