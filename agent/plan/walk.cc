#include "agent/plan/walk.h"

#include <algorithm>

namespace kvferry::plan {

Walk::Walk(PlanPtr plan, TokenSet tokens)
    : plan_(std::move(plan)),
      set_(std::move(tokens)),
      begin_(set_.residues.Before(set_.begin)),
      tokens_(set_.size()),
      in_source_(PositionsIn(*plan_->source)),
      in_destination_(PositionsIn(*plan_->destination)) {}

Walk::Positions Walk::PositionsIn(const Geometry& pool) const {
  Positions positions;
  if (set_.residues.total() == pool.tokens.Before(kMaxTokens)) return positions;
  positions.reserve(tokens_);
  set_.residues.ForEach({set_.begin, set_.end}, [&](Slice run) {
    for (int32_t at = pool.tokens.Before(run.from); run.from < run.to;
         ++run.from)
      positions.push_back(at++);
    return true;
  });
  return positions;
}

kernels::Tokens Walk::At(const Pages& pool, const Step::Place& place,
                         const Positions& positions, int64_t token) const {
  std::byte* const base = pool.regions[place.region] + place.offset;
  if (positions.empty()) return {base, pool.table, token};
  return {base, pool.table, token - begin_, positions.data()};
}

int64_t Walk::BytesBefore(int64_t position) const {
  if (position == size()) return plan_->token_bytes * tokens_;
  const Step& step = plan_->steps[position / tokens_];
  return step.bytes_before * tokens_ +
         position % tokens_ * step.form->token_bytes();
}

int64_t Walk::Bytes(const Slice& slice) const {
  return BytesBefore(slice.to) - BytesBefore(slice.from);
}

Slice Walk::Cut(int64_t from, int64_t limit, int64_t bytes) const {
  const int64_t page_size = plan_->source->page_size;
  int64_t to = from;
  while (to < limit) {
    const int64_t each = plan_->steps[to / tokens_].form->token_bytes();
    const int64_t token = to % tokens_;
    const int64_t left = std::min(tokens_ - token, limit - to);
    if (left * each <= bytes) {
      to += left;
      bytes -= left * each;
      continue;
    }
    const int64_t fit = bytes / each;
    const int64_t whole = fit - (begin_ + token + fit) % page_size;
    if (whole > 0) return {from, to + whole};
    if (to > from) break;
    // The rest of this page needs several cuts, which are best made even.
    const int64_t rest = page_size - (begin_ + token) % page_size;
    const int64_t cuts = (rest + fit - 1) / fit;
    return {from, to + (rest + cuts - 1) / cuts};
  }
  return {from, to};
}

int64_t Walk::EndOfReady(int64_t tokens, int layers) const {
  if (tokens >= set_.end) return size();
  const std::vector<Step>& steps = plan_->steps;
  const auto end = std::partition_point(
      steps.begin(), steps.end(),
      [&](const Step& step) { return step.source_layer < layers; });
  return (end - steps.begin()) * tokens_;
}

int Walk::DestinationLayersBefore(int64_t position) const {
  if (position == size()) return plan_->destination->layers.size();
  return plan_->steps[position / tokens_].destination_layer;
}

template <typename Visit>
void Walk::ForEachStep(const Slice& slice, const Visit& visit) const {
  const Step* step = plan_->steps.data() + slice.from / tokens_;
  int64_t token = slice.from % tokens_;
  for (int64_t left = slice.to - slice.from; left > 0; ++step, token = 0) {
    const int64_t count = std::min(left, tokens_ - token);
    visit(*step, begin_ + token, count);
    left -= count;
  }
}

const kernels::Scale* Walk::ScalesOf(const Step& step) const {
  return step.first_scale < 0 ? nullptr : &plan_->scales[step.first_scale];
}

void Walk::Direct(const Slice& slice, const Pages& source,
                  const Pages& destination, Copies& out) const {
  ForEachStep(slice, [&](const Step& step, int64_t token, int64_t count) {
    out.push_back({&step.form->direct(),
                   At(source, step.source, in_source_, token),
                   At(destination, step.destination, in_destination_, token),
                   count, ScalesOf(step)});
  });
}

void Walk::Pack(const Slice& slice, const Pages& source, std::byte* wire,
                Copies& out) const {
  Stage(true, slice, source, wire, out);
}

void Walk::Unpack(const Slice& slice, const std::byte* wire,
                  const Pages& destination, Copies& out) const {
  Stage(false, slice, destination, const_cast<std::byte*>(wire), out);
}

void Walk::Stage(bool pack, const Slice& slice, const Pages& pool,
                 std::byte* wire, Copies& out) const {
  const int64_t page_size = plan_->source->page_size;
  ForEachStep(slice, [&](const Step& step, int64_t token, int64_t count) {
    const StepKernels& form = *step.form;
    // At most three rounds: the end of a page, whole pages, the start of one.
    while (count > 0) {
      const int64_t slot = token % page_size;
      const kernels::PagedCopy* op = pack ? &form.pack() : &form.unpack();
      int64_t taken = count / page_size * page_size;
      if (slot != 0 || taken == 0) {
        taken = std::min(count, page_size - slot);
        const std::lock_guard lock(mutex_);
        StepKernels::Kernel& kernel = partial_[{&form, taken, pack}];
        if (kernel == nullptr) {
          kernel = pack ? form.MakePack(taken) : form.MakeUnpack(taken);
        }
        op = kernel.get();
      }
      const kernels::Tokens staged{wire};
      out.push_back(
          {op, pack ? At(pool, step.source, in_source_, token) : staged,
           pack ? staged : At(pool, step.destination, in_destination_, token),
           taken, ScalesOf(step)});
      wire += taken * form.token_bytes();
      token += taken;
      count -= taken;
    }
  });
}

}  // namespace kvferry::plan
