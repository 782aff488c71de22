// Layouts whose addresses come from index buffers: sparse and block-paged.
// Tensors must be Readable, and their indices checked, unless stated.
#ifndef HURRAY_SRC_INDEXED_H_
#define HURRAY_SRC_INDEXED_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "hurray/dense.h"
#include "src/addressing.h"
#include "src/text.h"
#include "src/wire.h"

namespace hurray::internal {

// Whether the CPU can address the tensor's elements.
absl::Status Readable(const Tensor& tensor);

// A buffer of unsigned integers, which can blame one of them.
class IndexArray {
 public:
  IndexArray(const Tensor& tensor, size_t buffer, const char* name,
             Index origins = {}, size_t width = sizeof(uint64_t))
      : data_(tensor.buffers()[buffer].data),
        size_(tensor.buffers()[buffer].size / width),
        width_(width),
        name_(name),
        origin_(origins.empty() ? 0 : origins[buffer]) {}

  uint64_t size() const { return size_; }
  uint64_t operator[](uint64_t i) const {
    return width_ == 4 ? Load<uint32_t>(data_, i) : Load<uint64_t>(data_, i);
  }

  absl::Status Blame(uint64_t i, std::string_view cause) const {
    return Malformed(Indexed(name_, i), origin_ + i * width_,
                     Cat((*this)[i], " ", cause));
  }

  // Entry i must be below `limit`.
  absl::Status CheckBelow(uint64_t i, uint64_t limit) const {
    if ((*this)[i] < limit) return absl::OkStatus();
    return Blame(i, Cat("is not below ", limit));
  }

  // Entries must run from 0 to `end`, and never fall.
  absl::Status CheckPointers(uint64_t end) const;

 private:
  const std::byte* data_;
  uint64_t size_;
  size_t width_;
  const char* name_;
  uint64_t origin_;
};

// Takes a logical index, and the element's offset in buffer 0.
using Visitor = absl::FunctionRef<void(Index, int64_t)>;

absl::Status CheckSparseIndices(const Tensor& tensor, Index origins);
void VisitSparse(const Tensor& tensor, Visitor visit);
// Stays inside the buffers even if the indices are wrong.
std::optional<int64_t> FindSparse(const Tensor& tensor, Index index);

// Takes a page and the number of tokens in it.
using PageVisitor = absl::FunctionRef<void(uint64_t, uint64_t)>;

absl::Status CheckPagedIndices(const Tensor& tensor, Index origins);
// In token order. Fails, visiting none, if the lengths are wrong or needed.
absl::Status VisitPages(const Tensor& tensor, Index lengths, PageVisitor visit);
// The pages that are full whatever the lengths: all but each sequence's last.
void VisitFullPages(const Tensor& tensor, PageVisitor visit);

// For any layout. Checks nothing for those without index buffers.
absl::Status CheckIndices(const Tensor& tensor, Index origins = {});
// Every stored element, in any layout but a composite.
absl::Status VisitStored(const Tensor& tensor, Index lengths, Visitor visit);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_INDEXED_H_
