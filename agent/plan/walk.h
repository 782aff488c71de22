// A plan applied to a range of tokens, as one line that can be cut anywhere.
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

// Positions [from, to) of a walk.
struct Slice {
  int64_t from = 0;
  int64_t to = 0;
};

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

// Position p is token begin + p % n of step p / n, where n = end - begin. A
// slice's two positions describe its bytes fully, so a sender may cut as it
// likes. The copies point into the walk, which must outlive them. Thread-safe.
class Walk {
 public:
  Walk(PlanPtr plan, int64_t begin, int64_t end);

  const Plan& plan() const { return *plan_; }
  int64_t size() const { return plan_->steps.size() * tokens_; }
  const Step& StepAt(int64_t position) const {
    return plan_->steps[position / tokens_];
  }
  int64_t Bytes(const Slice& slice) const;  // On the wire.

  // The longest slice from `from` that ends by `limit` and takes at most
  // `bytes`, which is kMaxStepBytes or more. It prefers whole source pages.
  Slice Cut(int64_t from, int64_t limit, int64_t bytes) const;

  // The end of what the source's first `layers` layers supply.
  int64_t EndOfSourceLayers(int layers) const;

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

  PlanPtr plan_;
  int64_t begin_;
  int64_t tokens_;
  mutable std::mutex mutex_;
  // For parts of pages: by form, slots and whether it packs.
  mutable absl::flat_hash_map<std::tuple<const StepKernels*, int64_t, bool>,
                              StepKernels::Kernel>
      partial_;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_WALK_H_
