#include "agent/data/split_into_gets.h"

#include <algorithm>

#include "kernels/axes.h"

namespace kvferry::data {
namespace {

// Some slots of one page: a run of bytes, repeated along the axes.
struct PageRuns {
  PageRuns(const kernels::PagedCopy& op, int64_t slots) {
    const kernels::Layout& from = op.source();
    const kernels::Layout& to = op.destination();
    axes = kernels::CommonAxes(op.shape(), from, to, /*scaled=*/false).axes;
    axes.Insert({slots, from.slot, to.slot});
    axes.Merge();
    bytes = to.element_bytes * axes.TakeRun(to.element_bytes, to.element_bytes);
  }

  kernels::Axes axes;
  int64_t bytes;
};

int64_t OffsetOf(const kernels::Tokens& tokens, const kernels::Layout& layout,
                 int64_t token) {
  const int64_t position = tokens.PositionOf(token);
  const int64_t entry = position / layout.page_size;
  return (tokens.pages != nullptr ? tokens.pages[entry] : entry) * layout.page +
         position % layout.page_size * layout.slot;
}

// Joins it to the last where they are neighbours.
void Append(const transport::Get& get, std::vector<transport::Get>& gets) {
  if (!gets.empty()) {
    transport::Get& last = gets.back();
    if (last.from + last.bytes == get.from && last.to + last.bytes == get.to &&
        last.from_span == get.from_span && last.to_span == get.to_span) {
      last.bytes += get.bytes;
      return;
    }
  }
  gets.push_back(get);
}

void AppendRuns(const RemoteCopy& remote, std::vector<transport::Get>& gets) {
  const kernels::Copy& copy = remote.copy;
  const kernels::Layout& from = copy.op->source();
  const kernels::Layout& to = copy.op->destination();
  const PageRuns whole(*copy.op, to.page_size);
  for (int64_t token = 0; token < copy.tokens;) {
    int64_t slots = std::min(
        {copy.tokens - token,
         from.page_size - copy.source.PositionOf(token) % from.page_size,
         to.page_size - copy.destination.PositionOf(token) % to.page_size});
    slots = copy.destination.InARow(token, copy.source.InARow(token, slots));
    const PageRuns runs =
        slots == to.page_size ? whole : PageRuns(*copy.op, slots);
    int64_t count = 1;
    for (const kernels::Axis& axis : runs.axes) count *= axis.extent;
    for (int64_t run = 0; run < count; ++run) {
      int64_t from_offset = OffsetOf(copy.source, from, token);
      int64_t to_offset = OffsetOf(copy.destination, to, token);
      int64_t rest = run;
      for (const kernels::Axis& axis : runs.axes) {
        from_offset += rest % axis.extent * axis.source;
        to_offset += rest % axis.extent * axis.destination;
        rest /= axis.extent;
      }
      Append(
          {reinterpret_cast<uintptr_t>(copy.source.base) + from_offset,
           copy.destination.base + to_offset, static_cast<size_t>(runs.bytes),
           remote.from_region, remote.to_region},
          gets);
    }
    token += slots;
  }
}

}  // namespace

bool SuitsGets(const plan::Plan& plan, int64_t least_piece_bytes) {
  return plan.mode == plan::Mode::kRelocate &&
         plan.piece_bytes >= least_piece_bytes &&
         std::ranges::all_of(plan.forms, [](const auto& form) {
           const kernels::PagedCopy& op = form->direct();
           return op.kind() == kernels::Kind::kByteCopy &&
                  PageRuns(op, 1).bytes >= kMinGetBytes;
         });
}

std::vector<RemoteCopy> RemoteCopies(
    const core::Task& task, std::span<std::byte* const> source_regions) {
  plan::Copies copies;
  task.Read(source_regions, copies);
  // There is one for each step.
  const plan::Step* step = &task.walk->StepAt(task.slice.from);
  std::vector<RemoteCopy> remote;
  for (const kernels::Copy& copy : copies) {
    remote.push_back({copy, step->source.region, step->destination.region});
    ++step;
  }
  return remote;
}

std::vector<transport::Get> GetsFor(std::span<const RemoteCopy> copies,
                                    size_t max_bytes) {
  std::vector<transport::Get> runs;
  for (const RemoteCopy& copy : copies) AppendRuns(copy, runs);
  std::ranges::sort(runs, {}, &transport::Get::from);
  std::vector<transport::Get> joined;
  for (const transport::Get& run : runs) Append(run, joined);
  std::vector<transport::Get> gets;
  for (transport::Get rest : joined) {
    // In equal parts, so that none is short.
    for (size_t parts = (rest.bytes - 1) / max_bytes + 1; parts > 0; --parts) {
      const size_t part = gets.emplace_back(rest).bytes /= parts;
      rest.from += part;
      rest.to += part;
      rest.bytes -= part;
    }
  }
  return gets;
}

}  // namespace kvferry::data
