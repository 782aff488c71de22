#include "src/indexed.h"

namespace hurray {
namespace internal {
namespace {

uint64_t PageSize(const Tensor& tensor) {
  return std::get<BlockPaged>(tensor.descriptor().layout).page_size;
}

absl::Status VisitPaged(const Tensor& tensor, Index lengths, Visitor visit) {
  const Dims& shape = tensor.shape();
  const uint64_t per_token = shape[1] * shape[2];
  Dims index(3);
  return VisitPages(tensor, lengths, [&](uint64_t page, uint64_t tokens) {
    const uint64_t first = page * PageSize(tensor) * per_token;
    for (uint64_t i = 0; i < tokens * per_token; ++i) {
      visit(index, first + i);
      Advance(index, shape);
    }
  });
}

absl::StatusOr<std::optional<int64_t>> FindPaged(const Tensor& tensor,
                                                 Index index, Index lengths) {
  HURRAY_RETURN_IF_ERROR(CheckIndices(tensor));
  uint64_t first_token = 0;
  uint64_t slot = 0;
  HURRAY_RETURN_IF_ERROR(
      VisitPages(tensor, lengths, [&](uint64_t page, uint64_t tokens) {
        if (index[0] >= first_token) {
          slot = page * PageSize(tensor) + (index[0] - first_token);
        }
        first_token += tokens;
      }));
  return (slot * tensor.shape()[1] + index[1]) * tensor.shape()[2] + index[2];
}

}  // namespace

absl::Status Readable(const Tensor& tensor) {
  if (!IsHostAccessible(tensor.device())) {
    return absl::FailedPreconditionError(Cat("the tensor is on ",
                                             ToString(tensor.device()),
                                             "; copy it to the CPU first"));
  }
  if (IsDynamic(tensor.shape())) {
    return Invalid("the shape ", ShapeText(tensor.shape()),
                   " has a dynamic dimension; resolve it with a view first");
  }
  return absl::OkStatus();
}

absl::Status CheckIndices(const Tensor& tensor, Index origins) {
  const LayoutTag tag = Tag(tensor.descriptor().layout);
  if (IsSparse(tag)) return CheckSparseIndices(tensor, origins);
  if (tag == LayoutTag::kBlockPaged) return CheckPagedIndices(tensor, origins);
  return absl::OkStatus();
}

absl::Status VisitStored(const Tensor& tensor, Index lengths, Visitor visit) {
  const LayoutTag tag = Tag(tensor.descriptor().layout);
  if (!HasAddresses(tensor.shape())) return absl::OkStatus();
  if (tag == LayoutTag::kBlockPaged) return VisitPaged(tensor, lengths, visit);
  if (IsSparse(tag)) {
    VisitSparse(tensor, visit);
    return absl::OkStatus();
  }
  const DenseAddresses address(tensor.descriptor());
  Dims index(tensor.rank());
  do {
    visit(index, address(index));
  } while (Advance(index, tensor.shape()));
  return absl::OkStatus();
}

}  // namespace internal

absl::StatusOr<std::optional<int64_t>> ElementOffset(
    const Tensor& tensor, absl::Span<const uint64_t> index,
    const DenseOptions& options) {
  HURRAY_RETURN_IF_ERROR(internal::Readable(tensor));
  bool inside = index.size() == tensor.rank();
  for (size_t k = 0; inside && k < index.size(); ++k) {
    inside = index[k] < tensor.shape()[k];
  }
  if (!inside) {
    return absl::OutOfRangeError(
        internal::Cat("index ", internal::ShapeText(index), " is outside ",
                      internal::ShapeText(tensor.shape())));
  }
  const LayoutTag tag = Tag(tensor.descriptor().layout);
  if (IsDense(tag)) return internal::DenseAddresses(tensor.descriptor())(index);
  if (IsSparse(tag)) return internal::FindSparse(tensor, index);
  if (tag == LayoutTag::kBlockPaged) {
    return internal::FindPaged(tensor, index, options.sequence_lengths);
  }
  return absl::UnimplementedError(
      "a composite stores nothing; ask its members");
}

}  // namespace hurray
