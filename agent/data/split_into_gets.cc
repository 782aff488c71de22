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
  const int64_t position = tokens.first + token;
  const int64_t entry = position / layout.page_size;
  return (tokens.pages != nullptr ? tokens.pages[entry] : entry) * layout.page +
         position % layout.page_size * layout.slot;
}

void AppendGets(const kernels::Copy& copy, std::vector<transport::Get>& gets) {
  // Another copy's bytes may lie right beside these, yet under another key.
  const size_t first = gets.size();
  const auto append = [&](int64_t from_offset, int64_t to_offset,
                          size_t bytes) {
    uint64_t from = reinterpret_cast<uintptr_t>(copy.source.base) + from_offset;
    std::byte* to = copy.destination.base + to_offset;
    if (gets.size() > first) {
      transport::Get& last = gets.back();
      if (last.from + last.bytes == from && last.to + last.bytes == to &&
          last.bytes + bytes <= kMaxGetBytes) {
        last.bytes += bytes;
        return;
      }
    }
    // In equal parts, so that none is short.
    for (size_t parts = (bytes - 1) / kMaxGetBytes + 1; parts > 0; --parts) {
      const size_t part = bytes / parts;
      gets.push_back({from, to, part});
      from += part;
      to += part;
      bytes -= part;
    }
  };

  const kernels::Layout& from = copy.op->source();
  const kernels::Layout& to = copy.op->destination();
  const PageRuns whole(*copy.op, to.page_size);
  for (int64_t token = 0; token < copy.tokens;) {
    const int64_t slots = std::min(
        {copy.tokens - token,
         from.page_size - (copy.source.first + token) % from.page_size,
         to.page_size - (copy.destination.first + token) % to.page_size});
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
      append(from_offset, to_offset, runs.bytes);
    }
    token += slots;
  }
}

}  // namespace

bool SuitsGets(const plan::Plan& plan) {
  return plan.mode == plan::Mode::kRelocate &&
         plan.piece_bytes >= kMinGetPieceBytes &&
         std::ranges::all_of(plan.forms, [](const auto& form) {
           const kernels::PagedCopy& op = form->direct();
           return op.kind() == kernels::Kind::kByteCopy &&
                  PageRuns(op, 1).bytes >= kMinGetBytes;
         });
}

std::vector<transport::Get> GetsFor(std::span<const kernels::Copy> copies) {
  std::vector<transport::Get> gets;
  for (const kernels::Copy& copy : copies) AppendGets(copy, gets);
  return gets;
}

}  // namespace kvferry::data
