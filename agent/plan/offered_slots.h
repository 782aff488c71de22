// The slots that a pool has promised not to change.
#ifndef KVFERRY_AGENT_PLAN_OFFERED_SLOTS_H_
#define KVFERRY_AGENT_PLAN_OFFERED_SLOTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "agent/plan/geometry.h"
#include "agent/plan/held_pages.h"

namespace kvferry::plan {

// Thread-safe.
class OfferedSlots {
 public:
  // The slots count as offered until this is dropped, which must happen before
  // the OfferedSlots is destroyed.
  using Hold = std::shared_ptr<const void>;

  explicit OfferedSlots(const Geometry& pool)
      : page_size_(pool.page_size), shard_(pool.tokens) {}

  // `table` is CheckTable's, for the tokens [begin, end).
  Hold Add(std::vector<int32_t> table, int64_t begin, int64_t end);

  // Refuses a write of the tokens [begin, end) if it would reach an offered
  // slot. It also zeroes the rest of their pages, from token `skip` on.
  absl::Status CheckWrite(std::span<const int32_t> table, int64_t skip,
                          int64_t begin, int64_t end) const;

 private:
  using Slots = std::pair<int64_t, int64_t>;  // Of one page, half-open.

  Slots SlotsOf(int64_t entry, int64_t begin, int64_t end) const;

  const int64_t page_size_;
  const TokenShard shard_;
  mutable std::mutex mutex_;
  HeldPages whole_;
  std::multimap<int32_t, Slots> partial_;  // By page. An offer has at most two.
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_OFFERED_SLOTS_H_
