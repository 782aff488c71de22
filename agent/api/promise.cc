#include "agent/api/promise.h"

#include "agent/base/status.h"
#include "agent/plan/table.h"

namespace kvferry::api {

absl::StatusOr<core::Growth> Promise::Grow(
    std::optional<std::span<const int64_t>> pages, int64_t ready_tokens,
    int ready_layers) {
  if (ready_layers < 0 || ready_layers > layers_) {
    return Invalid("ready_layers is ", ready_layers, " in a pool of ", layers_,
                   " layers; pass how many of its layers are written");
  }
  if (ready_tokens < 0 || ready_tokens > tokens_) {
    return Invalid("ready_tokens is ", ready_tokens, " in an offer of ",
                   tokens_, " tokens; count from the start of the prompt");
  }
  const std::lock_guard lock(mutex_);
  if (pool_ == nullptr) return core::Growth();
  if (pages) KVFERRY_RETURN_IF_ERROR(CheckUnchanged(*pages));
  const int64_t end = grows_ && ready_layers == 0 ? ready_tokens : tokens_;
  if (end > promised_) {
    auto table = plan::CheckTable(*pool_->geometry, pages.value_or(pages_),
                                  first_token_, end, /*distinct=*/false);
    if (!table.ok()) {
      return pages ? table.status()
                   : Annotate(
                         "mark_ready needs the whole block table, so extend "
                         "the offer first",
                         table.status());
    }
    hold_ = pool_->offered.Add(*table, first_token_, end);
    table_ = std::make_shared<std::vector<int32_t>>(*std::move(table));
    promised_ = end;
  }
  if (pages && end == promised_ && end < tokens_)
    pages_.assign(pages->begin(), pages->end());
  return core::Growth{table_, ready_tokens, ready_layers};
}

absl::Status Promise::CheckUnchanged(std::span<const int64_t> pages) const {
  KVFERRY_RETURN_IF_ERROR(plan::CheckTableLength(pages.size()));
  for (size_t i = 0;
       table_ != nullptr && i < std::min(pages.size(), table_->size()); ++i) {
    const int32_t page = (*table_)[i];
    if (page < 0 || page == pages[i]) continue;
    return Invalid("entry ", i, " of the block table is page ", pages[i],
                   ", but it was ready as page ", page,
                   "; an entry that is ready cannot change");
  }
  return absl::OkStatus();
}

void Promise::End() {
  const std::lock_guard lock(mutex_);
  hold_.reset();
  pool_.reset();
  table_.reset();
  pages_ = {};
}

}  // namespace kvferry::api
