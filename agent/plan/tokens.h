// Which of a request's tokens a pool holds, and which a transfer moves.
#ifndef KVFERRY_AGENT_PLAN_TOKENS_H_
#define KVFERRY_AGENT_PLAN_TOKENS_H_

#include <algorithm>
#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kvferry::plan {

inline constexpr int64_t kMaxTokens = 1 << 24;  // Also slots in a page.
inline constexpr int64_t kMaxTokenRanks = 4096;

// Of tokens, of a table's entries, or of a walk's positions: [from, to).
struct Slice {
  int64_t from = 0;
  int64_t to = 0;
};

// The tokens t with t / block % ranks == rank, which lie in its pages in order.
struct TokenShard {
  // How many of those come before this token: its place, if it is one of them.
  int64_t Before(int64_t token) const {
    const int64_t period = ranks * block;
    return token / period * block +
           std::clamp<int64_t>(token % period - rank * block, 0, block);
  }
  bool operator==(const TokenShard&) const = default;

  int64_t rank = 0;
  int64_t ranks = 1;
  int64_t block = 1;  // It is 1 where `ranks` is.
};

absl::Status CheckTokenShard(const TokenShard& shard);

// A pattern of tokens that repeats. The default is all of them.
class Residues {
 public:
  static constexpr size_t kMaxRuns = 1 << 16;

  Residues() = default;
  explicit Residues(const TokenShard& shard);
  // Checks a peer's: the runs rise, and lie within the period.
  static absl::StatusOr<Residues> From(int64_t period,
                                       std::span<const Slice> runs);

  // Those that the shard holds, or with `held` false those that it does not.
  absl::StatusOr<Residues> Select(const TokenShard& shard,
                                  bool held = true) const;

  int64_t period() const { return period_; }
  std::span<const Slice> runs() const { return runs_; }
  int64_t Before(int64_t token) const;
  // Of two patterns of which one includes the other, it tells whether they are
  // equal.
  int64_t total() const { return Before(kMaxTokens); }

  // Visits the runs within these tokens in order, while `visit` gives true.
  void ForEach(const Slice& tokens, absl::FunctionRef<bool(Slice)> visit) const;

 private:
  int64_t period_ = 1;  // At most kMaxTokens, past which nothing counts.
  absl::InlinedVector<Slice, 1> runs_ = {{0, 1}};
};

struct TokenSet {
  int64_t size() const {
    return begin < end ? residues.Before(end) - residues.Before(begin) : 0;
  }

  int64_t begin = 0;
  int64_t end = 0;
  Residues residues;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_TOKENS_H_
