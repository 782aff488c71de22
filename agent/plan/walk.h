// A plan applied to some tokens, as one line that can be cut anywhere.
#ifndef KVFERRY_AGENT_PLAN_WALK_H_
#define KVFERRY_AGENT_PLAN_WALK_H_

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/plan/plan.h"
#include "kernels/paged_copy.h"

namespace kvferry::plan {

// A request's pages in one pool.
struct Pages {
  std::span<std::byte* const> regions;
  const int32_t* table = nullptr;
};

using Copies = std::vector<kernels::Copy>;

// How many bytes it writes.
inline int64_t BytesOf(const kernels::Copy& copy) {
  const kernels::Shape& shape = copy.op->shape();
  return copy.tokens * shape.parts * shape.heads * shape.dim *
         copy.op->destination().element_bytes;
}

// Position p is token p % n of the n tokens, in step p / n. A
// slice's two positions describe its bytes fully, so a sender may cut as it
// likes. The copies point into the walk, which must outlive them. Thread-safe.
class Walk {
 public:
  // The tokens are among the plan's, and there is at least one.
  Walk(PlanPtr plan, TokenSet tokens);

  const Plan& plan() const { return *plan_; }
  const TokenSet& tokens() const { return set_; }
  int64_t size() const { return plan_->steps.size() * tokens_; }
  const Step& StepAt(int64_t position) const {
    return plan_->steps[position / tokens_];
  }
  int64_t Bytes(const Slice& slice) const;  // On the wire.

  // The longest slice from `from` that ends by `limit` and takes at most
  // `bytes`, which is kMaxStepBytes or more. It prefers whole source pages.
  Slice Cut(int64_t from, int64_t limit, int64_t bytes) const;

  // The end of what a source can supply that has so many tokens and layers
  // ready.
  int64_t EndOfReady(int64_t tokens, int layers) const;

  // How many of the destination's layers need nothing from `position` on.
  int DestinationLayersBefore(int64_t position) const;

  // Each appends the copies for a slice.
  void Direct(const Slice& slice, const Pages& source, const Pages& destination,
              Copies& out) const;
  void Pack(const Slice& slice, const Pages& source, std::byte* wire,
            Copies& out) const;
  void Unpack(const Slice& slice, const std::byte* wire,
              const Pages& destination, Copies& out) const;

 private:
  int64_t BytesBefore(int64_t position) const;
  // Calls visit(step, first token, tokens).
  template <typename Visit>
  void ForEachStep(const Slice& slice, const Visit& visit) const;
  void Stage(bool pack, const Slice& slice, const Pages& pool, std::byte* wire,
             Copies& out) const;
  const kernels::Scale* ScalesOf(const Step& step) const;

  // Where each token lies in a pool. Empty where that holds just these
  // residues.
  using Positions = std::vector<int32_t>;
  Positions PositionsIn(const Geometry& pool) const;
  kernels::Tokens At(const Pages& pool, const Step::Place& place,
                     const Positions& positions, int64_t token) const;

  PlanPtr plan_;
  TokenSet set_;
  // Tokens are counted among the set's residues, from the request's start.
  int64_t begin_;
  int64_t tokens_;
  Positions in_source_;
  Positions in_destination_;
  mutable std::mutex mutex_;
  // For parts of pages: by form, slots and whether it packs.
  mutable absl::flat_hash_map<std::tuple<const StepKernels*, int64_t, bool>,
                              StepKernels::Kernel>
      partial_;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_WALK_H_
