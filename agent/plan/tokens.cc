#include "agent/plan/tokens.h"

#include <numeric>

#include "agent/base/refusal.h"

namespace kvferry::plan {

absl::Status CheckTokenShard(const TokenShard& shard) {
  if (shard.rank < 0 || shard.rank >= shard.ranks ||
      shard.ranks > kMaxTokenRanks) {
    return Invalid(
        "token_rank ", shard.rank, " of token_ranks ", shard.ranks,
        " is impossible; token_rank counts from 0, and token_ranks is at most ",
        kMaxTokenRanks);
  }
  if (shard.block >= 1 && shard.block <= kMaxTokens) return absl::OkStatus();
  return Invalid("token_block is ", shard.block, ", outside 1 to ", kMaxTokens);
}

Residues::Residues(const TokenShard& shard)
    : period_(std::min(shard.ranks * shard.block, kMaxTokens)),
      runs_({{shard.rank * shard.block,
              std::min((shard.rank + 1) * shard.block, period_)}}) {
  if (runs_[0].from >= period_) runs_.clear();
}

absl::StatusOr<Residues> Residues::From(int64_t period,
                                        std::span<const Slice> runs) {
  bool valid = period > 0 && period <= kMaxTokens && runs.size() <= kMaxRuns;
  int64_t end = 0;
  for (const Slice& run : runs) {
    valid &= run.from >= end && run.to > run.from && run.to <= period;
    end = run.to;
  }
  if (!valid)
    return Invalid("Fetch.runs must rise, and lie within Fetch.period");
  Residues result;
  result.period_ = period;
  result.runs_.assign(runs.begin(), runs.end());
  return result;
}

absl::StatusOr<Residues> Residues::Select(const TokenShard& shard,
                                          bool held) const {
  if (shard.ranks == 1 && held) return *this;
  Residues result;
  result.period_ =
      std::min(std::lcm(period_, Residues(shard).period_), kMaxTokens);
  auto& runs = result.runs_ = {};
  size_t steps = 0;
  ForEach({0, result.period_}, [&](Slice rest) {
    while (rest.from < rest.to && ++steps <= kMaxRuns) {
      const int64_t block = rest.from / shard.block;
      const Slice part{rest.from, std::min(rest.to, (block + 1) * shard.block)};
      rest.from = part.to;
      if ((block % shard.ranks == shard.rank) != held) continue;
      if (runs.empty() || runs.back().to != part.from) runs.push_back(part);
      runs.back().to = part.to;
    }
    return steps <= kMaxRuns;
  });
  if (steps <= kMaxRuns) return result;
  return RefusedFor(Refusal::kTokens,
                    "the two sides' token shards repeat only after more than ",
                    kMaxRuns,
                    " blocks; choose token_block sizes that are closer, or "
                    "that have a common factor");
}

int64_t Residues::Before(int64_t token) const {
  int64_t count = 0;
  for (const auto& [from, to] : runs_) {
    count += token / period_ * (to - from) +
             std::clamp<int64_t>(token % period_ - from, 0, to - from);
  }
  return count;
}

void Residues::ForEach(const Slice& tokens,
                       absl::FunctionRef<bool(Slice)> visit) const {
  if (tokens.from >= tokens.to || runs_.empty()) return;
  if (runs_[0].to - runs_[0].from == period_) return void(visit(tokens));
  for (int64_t base = tokens.from / period_ * period_; base < tokens.to;
       base += period_) {
    for (const Slice& run : runs_) {
      const Slice part{std::max(tokens.from, base + run.from),
                       std::min(tokens.to, base + run.to)};
      if (part.from < part.to && !visit(part)) return;
    }
  }
}

}  // namespace kvferry::plan
