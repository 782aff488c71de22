// The block-paged layout.
#include <algorithm>
#include <vector>

#include "src/indexed.h"
#include "src/saturating.h"

namespace hurray::internal {
namespace {

struct Pages {
  explicit Pages(const Tensor& tensor, Index origins = {})
      : layout(std::get<BlockPaged>(tensor.descriptor().layout)),
        table(tensor, 1, "block_table", origins, IndexBytes(layout)),
        starts(tensor, 2, "seq_ptr", origins, IndexBytes(layout)) {}

  static size_t IndexBytes(const BlockPaged& paged) {
    return paged.index_type == IndexType::kUint32 ? 4 : 8;
  }

  uint64_t Slots(uint64_t sequence) const {
    return Mul(starts[sequence + 1] - starts[sequence], layout.page_size);
  }

  const BlockPaged& layout;
  IndexArray table;
  IndexArray starts;
};

// The lengths follow from the total if no slot is spare, or if one sequence has
// all the pages.
absl::StatusOr<std::vector<uint64_t>> InferLengths(const Pages& pages,
                                                   uint64_t tokens) {
  const uint64_t slots = Mul(pages.table.size(), pages.layout.page_size);
  std::vector<uint64_t> lengths(pages.layout.num_seqs);
  for (size_t s = 0; s < lengths.size() && tokens != 0; ++s) {
    lengths[s] = std::min(pages.Slots(s), tokens);
    if (tokens != slots && pages.Slots(s) != 0 && pages.Slots(s) != slots) {
      return absl::FailedPreconditionError(
          "the block-paged tensor has several sequences and partly filled "
          "pages, so reading it needs each sequence's length");
    }
  }
  return lengths;
}

absl::Status CheckLengths(const Pages& pages, Index lengths, uint64_t tokens) {
  if (lengths.size() != pages.layout.num_seqs) {
    return Invalid("got ", lengths.size(), " lengths for ",
                   pages.layout.num_seqs, " sequences");
  }
  uint64_t total = 0;
  for (size_t s = 0; s < lengths.size(); ++s) {
    if (lengths[s] > pages.Slots(s)) {
      return Invalid("sequence ", s, " has no room for ", lengths[s],
                     " tokens");
    }
    total = Add(total, lengths[s]);
  }
  if (total == tokens) return absl::OkStatus();
  return Invalid("the sequence lengths add up to ", total, ", not ", tokens);
}

}  // namespace

absl::Status CheckPagedIndices(const Tensor& tensor, Index origins) {
  const Pages pages(tensor, origins);
  for (uint64_t i = 0; i < pages.table.size(); ++i) {
    HURRAY_RETURN_IF_ERROR(pages.table.CheckBelow(i, pages.layout.num_pages));
  }
  return pages.starts.CheckPointers(pages.table.size());
}

absl::Status VisitPages(const Tensor& tensor, Index lengths,
                        PageVisitor visit) {
  const Pages pages(tensor);
  std::vector<uint64_t> inferred;
  if (lengths.empty()) {
    HURRAY_TRY(only_possible, InferLengths(pages, tensor.shape()[0]));
    inferred = std::move(only_possible);
    lengths = inferred;
  }
  HURRAY_RETURN_IF_ERROR(CheckLengths(pages, lengths, tensor.shape()[0]));
  for (size_t s = 0; s < lengths.size(); ++s) {
    uint64_t entry = pages.starts[s];
    for (uint64_t left = lengths[s]; left != 0; ++entry) {
      const uint64_t tokens = std::min<uint64_t>(left, pages.layout.page_size);
      visit(pages.table[entry], tokens);
      left -= tokens;
    }
  }
  return absl::OkStatus();
}

void VisitFullPages(const Tensor& tensor, PageVisitor visit) {
  const Pages pages(tensor);
  for (size_t s = 0; s < pages.layout.num_seqs; ++s) {
    for (uint64_t i = pages.starts[s]; i + 1 < pages.starts[s + 1]; ++i) {
      visit(pages.table[i], pages.layout.page_size);
    }
  }
}

}  // namespace hurray::internal
