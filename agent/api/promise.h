// The slots that an offer has promised so far.
#ifndef KVFERRY_AGENT_API_PROMISE_H_
#define KVFERRY_AGENT_API_PROMISE_H_

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "agent/core/offer_book.h"
#include "kvferry/pool.h"

namespace kvferry::api {

// Thread-safe. It checks each step of an offer's growth on the caller's thread.
class Promise {
 public:
  Promise(core::PoolPtr pool, const OfferOptions& options)
      : first_token_(options.first_token),
        tokens_(options.tokens),
        layers_(pool->geometry->layers.size()),
        grows_(options.ready_tokens.has_value()),
        pool_(std::move(pool)) {}

  bool grows() const { return grows_; }

  // Promises what is now ready, and gives the table of that. Without `pages`,
  // the latest ones stand.
  absl::StatusOr<core::Growth> Grow(
      std::optional<std::span<const int64_t>> pages, int64_t ready_tokens,
      int ready_layers);

  // The slots are free from now on.
  void End();

 private:
  absl::Status CheckUnchanged(std::span<const int64_t> pages) const;

  const int64_t first_token_;
  const int64_t tokens_;
  const int layers_;
  const bool grows_;
  std::mutex mutex_;
  core::PoolPtr pool_;     // Null once it has ended.
  int64_t promised_ = -1;  // The end of the tokens that `table_` covers.
  core::Table table_;
  std::vector<int64_t> pages_;  // As they were given, while more may be needed.
  plan::OfferedSlots::Hold hold_;
};

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_PROMISE_H_
