#include "agent/plan/cover.h"

#include "agent/base/refusal.h"

namespace kvferry::plan {

namespace {

// Tokens of which the same sources hold all.
struct Cell {
  Residues residues;
  std::vector<int> holders;
};

class Dealer {
 public:
  Dealer(const Geometry& destination, const Selection& heads,
         std::span<const Holding> sources, int rank, std::string_view noun)
      : destination_(destination),
        heads_(heads),
        sources_(sources),
        rank_(rank),
        noun_(noun) {
    for (int i = 0; i < sources.size(); ++i) {
      if (sources[i].plan != nullptr) usable_.push_back(i);
    }
  }

  absl::StatusOr<std::vector<Share>> Deal(const TokenSet& wanted) {
    if (wanted.begin >= wanted.end) KVFERRY_RETURN_IF_ERROR(CheckHeads());
    for (int64_t begin = wanted.begin, end = 0; begin < wanted.end;
         begin = end) {
      end = wanted.end;
      std::vector<int> present;
      for (const int i : usable_) {
        const Holding& source = sources_[i];
        if (source.tokens <= begin) continue;
        end = std::min(end, source.first_token > begin ? source.first_token
                                                       : source.tokens);
        if (source.first_token <= begin) present.push_back(i);
      }
      KVFERRY_ASSIGN_OR_RETURN(const auto cells,
                               Cells(wanted.residues, present));
      for (const Cell& cell : cells)
        KVFERRY_RETURN_IF_ERROR(
            DealCell({begin, end, cell.residues}, cell.holders));
    }
    return std::move(shares_);
  }

 private:
  absl::StatusOr<std::vector<Cell>> Cells(const Residues& wanted,
                                          std::span<const int> sources) const {
    std::vector<Cell> cells = {{wanted}};
    for (const int source : sources) {
      const TokenShard& shard = sources_[source].plan->source->tokens;
      for (size_t i = 0, count = cells.size(); i < count; ++i) {
        KVFERRY_ASSIGN_OR_RETURN(Residues held,
                                 cells[i].residues.Select(shard));
        if (held.runs().empty()) continue;
        if (held.total() != cells[i].residues.total()) {
          KVFERRY_ASSIGN_OR_RETURN(
              Residues rest, cells[i].residues.Select(shard, /*held=*/false));
          cells.push_back({std::move(rest), cells[i].holders});
          cells[i].residues = std::move(held);
        }
        cells[i].holders.push_back(source);
      }
    }
    return cells;
  }

  // Fills `dealt`, by source, and gives the name of the first head that none of
  // them has.
  std::string DealHeads(std::span<const int> holders,
                        std::vector<Selection>& dealt) const {
    dealt.resize(sources_.size());
    std::vector<int> best;
    for (size_t plane = 0; plane < heads_.size(); ++plane) {
      // Taking the source that reaches furthest gives each one a single range.
      for (int64_t head = heads_[plane].first; head < heads_[plane].end();) {
        int64_t reach = head + 1;
        best.clear();
        for (const int i : holders) {
          const Heads has =
              Intersect(sources_[i].plan->selection[plane], heads_[plane]);
          if (has.first > head || has.end() < reach) continue;
          if (has.end() > reach) best.clear();
          reach = has.end();
          best.push_back(i);
        }
        if (best.empty())
          return Cat("head ", head, " of ",
                     destination_.Name(destination_.planes[plane]));
        Selection& share = dealt[best[rank_ % best.size()]];
        share.resize(heads_.size());
        share[plane] = {head, reach - head};
        head = reach;
      }
    }
    return "";
  }

  absl::Status CheckHeads() const {
    std::vector<Selection> dealt;
    const std::string missing = DealHeads(usable_, dealt);
    if (missing.empty()) return absl::OkStatus();
    return RefusedFor(Refusal::kCoverage, "no ", noun_, " covers ", missing,
                      "; pass the ", noun_,
                      " of every prefill rank, for this pool's cache group");
  }

  absl::Status DealCell(const TokenSet& tokens, std::span<const int> holders) {
    if (tokens.size() == 0) return absl::OkStatus();
    std::vector<Selection> dealt;
    if (const std::string missing = DealHeads(holders, dealt);
        !missing.empty()) {
      KVFERRY_RETURN_IF_ERROR(CheckHeads());
      return Gap(tokens, missing);
    }
    for (const int i : holders) {
      if (dealt[i].empty()) continue;
      KVFERRY_ASSIGN_OR_RETURN(PlanPtr plan,
                               Restrict(sources_[i].plan, dealt[i]));
      shares_.push_back({i, std::move(plan), tokens});
    }
    return absl::OkStatus();
  }

  absl::Status Gap(const TokenSet& tokens, const std::string& head) const {
    Slice gap;
    tokens.residues.ForEach({tokens.begin, tokens.end}, [&](Slice run) {
      gap = run;
      return false;
    });
    return RefusedFor(Refusal::kTokens, "no ", noun_, " covers ",
                      gap.to - gap.from == 1
                          ? Cat("token ", gap.from)
                          : Cat("tokens ", gap.from, " to ", gap.to - 1),
                      " of ", head, "; pass the ", noun_,
                      " of every rank that holds some, and check first_token "
                      "and tokens on both sides");
  }

  const Geometry& destination_;
  const Selection& heads_;
  const std::span<const Holding> sources_;
  const int rank_;
  const std::string_view noun_;
  std::vector<int> usable_;
  std::vector<Share> shares_;
};

}  // namespace

absl::StatusOr<std::vector<Share>> Cover(const Geometry& destination,
                                         const Selection& heads,
                                         const TokenSet& tokens,
                                         std::span<const Holding> sources,
                                         int rank, std::string_view noun) {
  return Dealer(destination, heads, sources, rank, noun).Deal(tokens);
}

absl::Status NotAlone(std::string_view source) {
  return RefusedFor(
      Refusal::kCoverage, "its pool has no shard, so it is the ",
      "whole model, but there is another ", source,
      " for its tokens too; register each rank with a Shard, and ranks that "
      "hold copies with Shard()");
}

}  // namespace kvferry::plan
