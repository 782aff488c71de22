// Turns copies into one-sided reads.
#ifndef KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_
#define KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "agent/plan/plan.h"
#include "agent/transport/ucx/get_window.h"

namespace kvferry::data {

// With shorter pieces, the cost of each get outweighs that of packing.
inline constexpr int64_t kMinGetPieceBytes = 8 << 10;
// Of a page that is partly wanted. UCX lands the shortest gets by memcpy, which
// cannot write GPU memory.
inline constexpr int64_t kMinGetBytes = 128;
// So that a full window delays the link's frames only briefly.
inline constexpr int64_t kMaxGetBytes = 256 << 10;

// Whether the plan only relocates, in long pieces.
bool SuitsGets(const plan::Plan& plan);

// The gets that move what these copies would, which must not cast and must have
// the same split on both sides. Their sources are addresses at the peer.
std::vector<transport::Get> GetsFor(std::span<const kernels::Copy> copies);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_SPLIT_INTO_GETS_H_
