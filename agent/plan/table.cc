#include "agent/plan/table.h"

#include <algorithm>
#include <optional>

#include "agent/base/shortage.h"
#include "agent/base/status.h"

namespace kvferry::plan {
namespace {

std::optional<int32_t> FindRepeat(std::span<const int32_t> entries,
                                  int64_t pages) {
  // A bit per page is quicker, unless the pool dwarfs the table.
  if (pages / 512 <= static_cast<int64_t>(entries.size())) {
    std::vector<bool> seen(pages);
    for (const int32_t page : entries) {
      if (seen[page]) return page;
      seen[page] = true;
    }
    return std::nullopt;
  }
  std::vector<int32_t> sorted(entries.begin(), entries.end());
  std::sort(sorted.begin(), sorted.end());
  const auto repeat = std::adjacent_find(sorted.begin(), sorted.end());
  return repeat == sorted.end() ? std::nullopt : std::optional(*repeat);
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> CheckTable(const Geometry& pool,
                                                std::span<const int64_t> table,
                                                int64_t begin, int64_t end,
                                                bool distinct) {
  const Slice entries = pool.EntriesFor(begin, end);
  if (entries.to == 0) return std::vector<int32_t>();
  const size_t first = entries.from;
  const size_t last = entries.to - 1;
  if (last >= table.size()) {
    return Invalid(end, " tokens need ", last + 1, " pages of ", pool.page_size,
                   " slots", pool.tokens.ranks > 1 ? " on this token rank" : "",
                   ", but the block table has ", table.size());
  }
  std::vector<int32_t> checked;
  KVFERRY_RETURN_IF_ERROR(UnlessShort([&] {
    checked.assign(last + 1, -1);
    return absl::OkStatus();
  }));
  for (size_t i = first; i <= last; ++i) {
    if (table[i] < 0 || table[i] >= pool.pages) {
      return Invalid("entry ", i, " of the block table is page ", table[i],
                     ", out of range for a pool of ", pool.pages, " pages");
    }
    checked[i] = table[i];
  }
  if (distinct) {
    if (const auto page =
            FindRepeat(std::span(checked).subspan(first), pool.pages)) {
      return Invalid("page ", *page,
                     " is named twice in the destination's block table");
    }
  }
  return checked;
}

}  // namespace kvferry::plan
