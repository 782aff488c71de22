// Turns copies into one-sided reads.
#ifndef KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_
#define KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "agent/core/task.h"
#include "agent/plan/plan.h"
#include "agent/transport/ucx/get_window.h"

namespace kvferry::data {

// UCX spreads only longer gets over its rails. Shorter pieces are staged.
inline constexpr int64_t kMinGetPieceBytes = 32 << 10;
// Of a page that is partly wanted. UCX lands the shortest gets by memcpy, which
// cannot write GPU memory.
inline constexpr int64_t kMinGetBytes = 128;
// So that a full window delays the link's frames only briefly.
inline constexpr int64_t kMaxGetBytes = 256 << 10;

// Above any address of a process, and far from overflow.
inline constexpr uint64_t kMaxRemoteAddress = uint64_t{1} << 60;

// Whether the plan only relocates, in long pieces.
bool SuitsGets(const plan::Plan& plan,
               int64_t least_piece_bytes = kMinGetPieceBytes);

// A copy that does not cast, and has the same split on both sides. Its source
// is an address in another process.
struct RemoteCopy {
  kernels::Copy copy;
  int from_region = 0;
  int to_region = 0;
};

std::vector<RemoteCopy> RemoteCopies(
    const core::Task& task, std::span<std::byte* const> source_regions);

// The gets that move the same bytes, in no order. Neighbours within two regions
// are joined, also across layers.
std::vector<transport::Get> GetsFor(std::span<const RemoteCopy> copies,
                                    size_t max_bytes = kMaxGetBytes);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_
