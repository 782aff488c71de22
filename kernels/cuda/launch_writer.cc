#include "kernels/cuda/launch_writer.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <utility>
#include "kernels/cuda/job.h"
#include "kernels/cuda/make_job.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"
#include "kernels/specialization.h"

namespace kvferry::kernels::cuda {
namespace {

using Bytes = std::span<const std::byte>;

// The tables at the end of a buffer. The layers of a request share their page
// tables, so the latest few are remembered and written only once.
class Tables {
 public:
  explicit Tables(std::span<std::byte> buffer)
      : buffer_(buffer.data()), begin_(buffer.size()) {}

  uint32_t begin() const { return begin_; }

  // The room that adding `table` would take.
  size_t Cost(Bytes table) const {
    return Find(table) != 0 ? 0 : (table.size() + 7) & ~size_t{7};
  }

  uint32_t Add(Bytes table) {
    if (Cost(table) == 0) return Find(table);
    begin_ -= Cost(table);
    memcpy(buffer_ + begin_, table.data(), table.size());
    return begin_;
  }

  void Remember(Bytes table, uint32_t offset) {
    if (Cost(table) != 0) recent_[next_++ % recent_.size()] = {table, offset};
  }

 private:
  struct Entry {
    Bytes table;
    uint32_t offset = 0;
  };

  uint32_t Find(Bytes table) const {
    for (const Entry& entry : recent_) {
      if (entry.table.data() == table.data() &&
          entry.table.size() >= table.size()) {
        return entry.offset;
      }
    }
    return 0;
  }

  std::byte* buffer_;
  uint32_t begin_;
  std::array<Entry, 8> recent_;
  size_t next_ = 0;
};

Bytes PagesOf(const Tokens& side, const Layout& layout, int64_t tokens) {
  if (side.pages == nullptr) return {};
  return std::as_bytes(std::span(
      side.pages + side.PositionOf(0) / layout.page_size,
      side.pages + side.PositionOf(tokens - 1) / layout.page_size + 1));
}

Bytes PositionsOf(const Tokens& side, int64_t tokens) {
  if (side.positions == nullptr) return {};
  return std::as_bytes(std::span(side.positions + side.first, tokens));
}

Bytes ScalesOf(const Copy& copy) {
  if (!Specialization::Of(copy).scaled()) return {};
  const Shape& shape = copy.op->shape();
  return std::as_bytes(std::span(copy.scales, shape.parts * shape.heads));
}

int64_t TokenBytes(const PagedCopy& op) {
  return op.shape().parts * op.shape().heads * op.shape().dim *
         op.destination().element_bytes;
}

// As many tokens as keep a job's counts in range, and each side's tables within
// an eighth of the buffer.
int64_t MaxTokens(const Copy& copy, size_t buffer_bytes) {
  const PagedCopy& op = *copy.op;
  int64_t tokens = std::min(copy.tokens, kMaxCount / TokenBytes(op));
  const auto fits = [&](const Tokens& side, const Layout& layout) {
    return PagesOf(side, layout, tokens).size() +
               PositionsOf(side, tokens).size() <=
           buffer_bytes / 8;
  };
  while (tokens > 1 && !(fits(copy.source, op.source()) &&
                         fits(copy.destination, op.destination())))
    tokens /= 2;
  return tokens;
}

}  // namespace

LaunchWriter::LaunchWriter(std::span<const Copy> copies) : copies_(copies) {
  Advance(0, 1);
}

bool LaunchWriter::Fits(std::span<const Copy> copies, size_t buffer_bytes) {
  return std::ranges::all_of(copies, [&](const Copy& copy) {
    return TokenBytes(*copy.op) <= kMaxCount &&
           copy.op->source().page_size <= kMaxCount &&
           copy.op->destination().page_size <= kMaxCount &&
           ScalesOf(copy).size() <= buffer_bytes / 2;
  });
}

Launch LaunchWriter::Next(std::span<std::byte> buffer) {
  Launch launch;
  Tables tables(buffer);
  while (!done() && launch.tasks < kMaxCount) {
    Copy rest = copies_.front();
    const Specialization& op = Specialization::Of(rest);
    if (op.kind() == Kind::kZero) rest.source = {};
    rest.source.first += token_;
    rest.destination.first += token_;
    rest.tokens -= token_;
    rest.tokens = MaxTokens(rest, buffer.size());
    const TokenAxes& axes = op.LoopsFor(rest).token;
    Job job;
    const int64_t tokens = MakeJob(rest, axes, phase_, job);

    const std::pair<Bytes, uint32_t&> needed[] = {
        {PagesOf(rest.source, op.source(), tokens), job.source.table},
        {PagesOf(rest.destination, op.destination(), tokens),
         job.destination.table},
        {PositionsOf(rest.source, tokens), job.source.positions},
        {PositionsOf(rest.destination, tokens), job.destination.positions}};
    const Bytes scales = ScalesOf(rest);
    size_t end = (launch.jobs + 1) * sizeof job + tables.Cost(scales);
    for (const auto& [table, offset] : needed) end += tables.Cost(table);
    if (end > tables.begin()) break;
    job.scales = tables.Add(scales);
    for (const auto& [table, offset] : needed) offset = tables.Add(table);
    for (const auto& [table, offset] : needed) tables.Remember(table, offset);
    launch.repertoire = std::max(launch.repertoire, RepertoireFor(job));
    job.end_task = launch.tasks += job.tasks;
    memcpy(&buffer[launch.jobs++ * sizeof job], &job, sizeof job);
    Advance(tokens, axes.phases);
  }
  launch.tables_begin = tables.begin();
  return launch;
}

void LaunchWriter::Advance(int64_t tokens, int64_t phases) {
  token_ += tokens;
  if (tokens != 0 && token_ == copies_.front().tokens) {
    token_ = 0;
    phase_ = (phase_ + 1) % phases;
    if (phase_ == 0) copies_ = copies_.subspan(1);
  }
  while (!done() && copies_.front().tokens == 0) copies_ = copies_.subspan(1);
}

}  // namespace kvferry::kernels::cuda
