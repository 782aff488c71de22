// What an agent has done and what it holds.
#ifndef KVFERRY_STATS_H_
#define KVFERRY_STATS_H_

#include <cstdint>
#include <map>
#include <string>

namespace kvferry {

// Every figure by name, each always present.
//
// Totals since the agent started:
//   negotiations, negotiation_bytes     pairs of pools, as either side
//   messages_sent, chunks_sent          control messages; chunks of pages
//   byte_copy_bytes, relayout_bytes,    bytes that each kind of kernel wrote
//   cast_bytes, zero_bytes
//   staged_bytes                        bytes packed into or out of slots
//   cpu_copy_bytes                      bytes of pages that a CPU copied
//   offers_released, offers_expired, offers_revoked
//   pulls_succeeded, pulls_failed
// Held now:
//   offers, pulls, peers, plans, mappings, staging_bytes
using Stats = std::map<std::string, int64_t>;

}  // namespace kvferry

#endif  // KVFERRY_STATS_H_
