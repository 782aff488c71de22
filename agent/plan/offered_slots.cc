#include "agent/plan/offered_slots.h"

#include <algorithm>

#include "agent/base/status.h"

namespace kvferry::plan {

OfferedSlots::Slots OfferedSlots::SlotsOf(int64_t entry, int64_t begin,
                                          int64_t end) const {
  const int64_t first = entry * page_size_;
  return {std::max<int64_t>(begin - first, 0),
          std::min(end - first, page_size_)};
}

OfferedSlots::Hold OfferedSlots::Add(std::vector<int32_t> table, int64_t begin,
                                     int64_t end) {
  if (table.empty()) return nullptr;
  for (int64_t* token : {&begin, &end}) *token = shard_.Before(*token);
  const std::lock_guard lock(mutex_);
  std::vector<decltype(partial_)::iterator> edges;
  for (const int64_t entry : {begin / page_size_, (end - 1) / page_size_}) {
    const Slots slots = SlotsOf(entry, begin, end);
    if (table[entry] >= 0 && slots != Slots(0, page_size_)) {
      edges.push_back(partial_.emplace(std::exchange(table[entry], -1), slots));
    }
  }
  whole_.Count(table, 1);
  return {this, [this, table = std::move(table),
                 edges = std::move(edges)](const void*) {
            const std::lock_guard lock(mutex_);
            whole_.Count(table, -1);
            for (const auto edge : edges) partial_.erase(edge);
          }};
}

absl::Status OfferedSlots::CheckWrite(std::span<const int32_t> table,
                                      int64_t skip, int64_t begin,
                                      int64_t end) const {
  for (int64_t* token : {&skip, &begin, &end}) *token = shard_.Before(*token);
  const std::lock_guard lock(mutex_);
  if (whole_.offers() == 0 || begin >= end) return absl::OkStatus();
  for (int64_t entry = begin / page_size_; entry < std::ssize(table); ++entry) {
    const int32_t page = table[entry];
    const auto [first, last] = partial_.equal_range(page);
    const bool reached = std::any_of(first, last, [&](const auto& offered) {
      return offered.second.second > skip - entry * page_size_;
    });
    if (reached || whole_.Holds(page)) {
      return Refused("it would overwrite page ", page,
                     ", which an offer of this pool still holds; use another "
                     "page, or wait for that offer to end");
    }
  }
  return absl::OkStatus();
}

}  // namespace kvferry::plan
