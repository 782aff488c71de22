// Each function takes a row-major tensor, and the new tensor's descriptor with
// no buffers yet.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "hurray/dense.h"
#include "src/elements.h"
#include "src/indexed.h"
#include "src/saturating.h"
#include "src/validate.h"

namespace hurray {
namespace internal {
namespace {

using Integers = std::vector<uint64_t>;

// A tensor with zeroed values, and the given index buffers.
absl::StatusOr<Tensor> Build(Descriptor d, uint64_t value_bytes,
                             const std::vector<Integers>& indices = {},
                             uint32_t index_bits = 64) {
  d.buffers = {{.byte_size = value_bytes}};
  for (const Integers& array : indices) {
    d.buffers.push_back({.byte_size = PackedBytes(index_bits, array.size())});
  }
  HURRAY_RETURN_IF_ERROR(Validate(d));
  std::vector<Buffer> buffers;
  for (const BufferHandle& handle : d.buffers) {
    HURRAY_TRY(buffer, Allocate(handle.byte_size));
    buffers.push_back(std::move(buffer));
  }
  for (size_t b = 0; b < indices.size(); ++b) {
    for (size_t i = 0; i < indices[b].size(); ++i) {
      WriteBits(buffers[b + 1].data, i, index_bits, indices[b][i]);
    }
  }
  return Tensor::Create(std::move(d), std::move(buffers));
}

// Copies each element that `result` stores from `dense`.
absl::StatusOr<Tensor> Fill(const Tensor& dense,
                            absl::StatusOr<Tensor> result) {
  if (!result.ok()) return result;
  const Strides strides = RowMajorStrides(dense.shape());
  const uint32_t bits = BitWidth(dense.descriptor());
  HURRAY_RETURN_IF_ERROR(VisitStored(*result, {}, [&](Index index, int64_t to) {
    CopyElement(result->data(), to, dense.data(), Dot(index, strides), bits);
  }));
  return result;
}

absl::StatusOr<Tensor> ToDenseLayout(const Tensor& dense, Descriptor d) {
  if (Verdict fault = CheckDenseFields(d)) return Report(d, *fault, 0);
  const uint64_t bytes = FitBuffer(d);
  HURRAY_TRY(result, Fill(dense, Build(std::move(d), bytes)));
  HURRAY_TRY(back, ToDense(result));
  if (back.buffers()[0].chars() == dense.buffers()[0].chars()) return result;
  return Invalid("the layout puts elements that differ at one address");
}

// The indices of the elements that are not zero, one after another, with
// `axes` running from the slowest to the fastest.
Integers NonZeros(const Tensor& dense, const std::vector<uint32_t>& axes) {
  Integers found;
  if (dense.size() == 0) return found;
  const Strides packed = RowMajorStrides(dense.shape());
  Dims shape;
  Strides strides;
  for (uint32_t axis : axes) {
    shape.push_back(dense.shape()[axis]);
    strides.push_back(packed[axis]);
  }
  const uint32_t bits = BitWidth(dense.descriptor());
  Dims index(shape.size());
  do {
    if (!IsZeroBits(dense.data(), Dot(index, strides), bits)) {
      found.insert(found.end(), index.begin(), index.end());
    }
  } while (Advance(index, shape));
  return found;
}

// The index and pointer buffers of CSR or CSC.
std::vector<Integers> Compress(const Integers& pairs, uint64_t lines) {
  Integers minor;
  Integers pointers(lines + 1);
  for (size_t i = 0; i < pairs.size(); i += 2) {
    ++pointers[pairs[i] + 1];
    minor.push_back(pairs[i + 1]);
  }
  std::partial_sum(pointers.begin(), pointers.end(), pointers.begin());
  return {std::move(minor), std::move(pointers)};
}

// pos and crd for each level of CSF.
std::vector<Integers> Fibers(const Integers& tuples, size_t rank) {
  std::vector<Integers> arrays(2 * rank, Integers());
  for (size_t level = 0; level < rank; ++level) arrays[2 * level] = {0};
  arrays[0].push_back(0);
  for (size_t at = 0; at < tuples.size(); at += rank) {
    size_t level = 0;
    while (at != 0 && tuples[at + level] == tuples[at - rank + level]) ++level;
    for (; level < rank; ++level) {
      arrays[2 * level + 1].push_back(tuples[at + level]);
      ++arrays[2 * level].back();
      if (level + 1 == rank) break;
      Integers& children = arrays[2 * level + 2];
      children.push_back(children.back());
    }
  }
  return arrays;
}

absl::StatusOr<Tensor> ToSparse(const Tensor& dense, Descriptor d) {
  const size_t rank = dense.rank();
  const LayoutTag tag = Tag(d.layout);
  const bool matrix = tag == LayoutTag::kCsr || tag == LayoutTag::kCsc;
  if (matrix && rank != 2) return Invalid("CSR and CSC need rank 2");
  std::vector<uint32_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (tag == LayoutTag::kCsc) std::swap(axes[0], axes[1]);
  if (const auto* csf = std::get_if<Csf>(&d.layout);
      csf != nullptr && !csf->mode_order.empty()) {
    if (!std::ranges::is_permutation(csf->mode_order, axes)) {
      return Invalid("mode_order must name each axis once");
    }
    axes = csf->mode_order;
  }
  Integers tuples = NonZeros(dense, axes);
  const uint64_t nnz = tuples.size() / rank;
  std::vector<Integers> indices;
  if (matrix) {
    const uint64_t lines = d.shape[axes[0]];
    if (lines > DenseOptions().max_elements) {
      return absl::ResourceExhaustedError("too many rows or columns to index");
    }
    indices = Compress(tuples, lines);
    d.layout = tag == LayoutTag::kCsr ? Layout(Csr{nnz}) : Layout(Csc{nnz});
  } else if (tag == LayoutTag::kCsf) {
    indices = Fibers(tuples, rank);
    d.layout = Csf{nnz, axes};
  } else {
    indices.push_back(std::move(tuples));
    d.layout = Coo{nnz, true};
  }
  const uint64_t bytes = PackedBytes(BitWidth(d), nnz);
  return Fill(dense, Build(std::move(d), bytes, indices));
}

absl::StatusOr<Tensor> ToPaged(const Tensor& dense, Descriptor d) {
  auto& paged = std::get<BlockPaged>(d.layout);
  if (dense.rank() != 3 || paged.page_size == 0) {
    return Invalid("block-paged needs rank 3 and a page size");
  }
  paged.num_seqs = 1;
  paged.num_pages = CeilDiv(d.shape[0], paged.page_size);
  if (paged.num_pages > DenseOptions().max_elements) {
    return absl::ResourceExhaustedError("too many pages to index");
  }
  std::vector<Integers> indices = {Integers(paged.num_pages),
                                   {0, paged.num_pages}};
  std::iota(indices[0].begin(), indices[0].end(), 0);
  const uint64_t bytes = PackedBytes(
      BitWidth(d),
      Product({paged.num_pages, paged.page_size, d.shape[1], d.shape[2]}));
  const uint32_t bits = paged.index_type == IndexType::kUint32 ? 32 : 64;
  HURRAY_TRY(result, Build(std::move(d), bytes, indices, bits));
  // With the pages in order, the pool starts with the row-major tensor.
  std::memcpy(result.data(), dense.data(), *dense.nbytes());
  return result;
}

absl::StatusOr<Tensor> ToPartition(const Tensor& dense, Descriptor head) {
  const auto [rule, op, count] = std::get<Composite>(head.layout);
  const uint64_t rows = head.shape[0];
  if (rule != CompositionRule::kPartition || count == 0 || count > rows) {
    return Invalid("a dense tensor splits into a partition of 1 to ", rows,
                   " members; make other composites with Compose");
  }
  const uint32_t bits = BitWidth(head);
  const uint64_t per_row = *dense.size() / rows;
  std::vector<Tensor> members;
  Dims offset(dense.rank());
  for (uint32_t i = 0; i < count; ++i) {
    Descriptor d = dense.descriptor();
    d.shape[0] = rows / count + (i < rows % count ? 1 : 0);
    d.shard = Shard{head.shape, offset};
    const uint64_t bytes = FitBuffer(d);
    HURRAY_TRY(member, Build(d, bytes));
    for (uint64_t n = 0; n < d.shape[0] * per_row; ++n) {
      CopyElement(member.data(), n, dense.data(), offset[0] * per_row + n,
                  bits);
    }
    members.push_back(member);
    offset[0] += d.shape[0];
  }
  return Tensor::Compose(std::move(head), std::move(members));
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> FromDense(const Tensor& tensor, Layout layout) {
  HURRAY_TRY(dense, ToDense(tensor));
  const LayoutTag tag = Tag(layout);
  if (tag == LayoutTag::kRowMajor) return dense;
  if (dense.rank() == 0) return internal::Invalid("a scalar must be row-major");
  Descriptor d = dense.descriptor();
  d.layout = std::move(layout);
  d.buffers.clear();
  if (IsDense(tag)) return internal::ToDenseLayout(dense, std::move(d));
  if (IsSparse(tag)) return internal::ToSparse(dense, std::move(d));
  return tag == LayoutTag::kBlockPaged
             ? internal::ToPaged(dense, std::move(d))
             : internal::ToPartition(dense, std::move(d));
}

}  // namespace hurray
