// A descriptor together with its memory.
#ifndef HURRAY_TENSOR_H_
#define HURRAY_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hurray/buffer.h"
#include "hurray/descriptor.h"

namespace hurray {

// A cheap handle: copies and views share the memory and keep it alive. Only the
// elements can change, so a tensor is as thread-safe as a plain array.
//
// Errors are kOutOfRange for a bad axis or index, kFailedPrecondition for
// memory that is read-only or out of the CPU's reach, kUnimplemented for what a
// layout cannot do, and otherwise kInvalidArgument.
class Tensor {
 public:
  // Any layout but a composite. Each buffer needs at least the bytes that its
  // handle declares. `device` says where they are now: a file may hold a tensor
  // whose handles name a GPU.
  static absl::StatusOr<Tensor> Create(Descriptor descriptor,
                                       std::vector<Buffer> buffers,
                                       const Device& device = {});

  // A composite. Checks the members against the head's rule.
  static absl::StatusOr<Tensor> Compose(Descriptor head,
                                        std::vector<Tensor> members);

  // A row-major view of the start of `buffer`.
  static absl::StatusOr<Tensor> Wrap(Buffer buffer, ElementType type,
                                     Dims shape, const Device& device = {});

  // A view of another library's array. `first.data` is element [0, ..., 0] and
  // `first.size` is ignored: the caller vouches for every address.
  static absl::StatusOr<Tensor> WrapStrided(Buffer first, ElementType type,
                                            Dims shape, Strides strides,
                                            const Device& device = {});

  // New row-major host memory. Empty promises nothing of its contents.
  static absl::StatusOr<Tensor> Empty(ElementType type, Dims shape);
  static absl::StatusOr<Tensor> Zeros(ElementType type, Dims shape);

  const Descriptor& descriptor() const;
  absl::Span<const Buffer> buffers() const;
  absl::Span<const Tensor> members() const;
  const Device& device() const;

  ElementType type() const { return descriptor().type; }
  const Dims& shape() const { return descriptor().shape; }
  size_t rank() const { return shape().size(); }
  std::optional<uint64_t> size() const { return ElementCount(shape()); }
  std::optional<Strides> strides() const {
    return ElementStrides(descriptor());
  }
  // What the elements would take if packed in row-major order.
  std::optional<uint64_t> nbytes() const;
  // Whether they are packed so.
  bool is_contiguous() const;
  // Element [0, ..., 0] of a dense layout. Null for a composite.
  std::byte* data() const;
  bool read_only() const;

  // Views copy nothing. They need a layout with strides and at most per-tensor
  // quantization, and they drop the shard and the statistics. A view of
  // sub-byte elements must start on a byte. Negative axes count from the end.

  // The same elements in another shape, where one size may be -1. It also
  // resolves the dynamic dimensions of a row-major tensor.
  absl::StatusOr<Tensor> View(absl::Span<const int64_t> sizes) const;
  // The same bits as another type of the same width.
  absl::StatusOr<Tensor> Reinterpret(ElementType type) const;
  // Indices start, start + step, ... short of stop. Nothing is clamped, and a
  // negative step reaches index 0 with a stop of -1.
  absl::StatusOr<Tensor> Slice(int64_t axis, int64_t start, int64_t stop,
                               int64_t step = 1) const;
  // Drops the axis. A negative index counts from the end.
  absl::StatusOr<Tensor> Select(int64_t axis, int64_t index) const;
  absl::StatusOr<Tensor> Permute(absl::Span<const int64_t> axes) const;
  // By NumPy's rules. The result is read-only if it repeats elements.
  absl::StatusOr<Tensor> BroadcastTo(const Dims& shape) const;

  // Overwrites the elements of an unquantized tensor with strides. The source
  // needs the same type and shape. It may have any layout, and may overlap.
  absl::Status CopyFrom(const Tensor& source) const;
  // Sets every element's bits to zero, and touches nothing between them.
  absl::Status Clear() const;

  // The tensor as writers store it. A view becomes row-major and leaves out the
  // rest of its buffer, with a copy only if it is not contiguous. Other tensors
  // stay as they are.
  absl::StatusOr<Tensor> Compact() const;

 private:
  struct State;
  explicit Tensor(std::shared_ptr<const State> state);

  static absl::StatusOr<Tensor> Make(Descriptor descriptor,
                                     std::vector<Buffer> buffers,
                                     const Device& device, bool is_view);
  absl::StatusOr<Strides> ViewStrides() const;
  // A view whose first element is this tensor's element at offset `first`.
  absl::StatusOr<Tensor> Restride(Dims shape, Strides strides, int64_t first,
                                  bool freeze = false) const;

  std::shared_ptr<const State> state_;
};

// Checks the rules that depend on data: index buffers, scales, zero points,
// float8_e8m0 codes and spare bits. It reads no other element, and no member. A
// tensor with a dynamic dimension has none that can be checked. Errors count
// from `origins`, the offset of each buffer in its input, or else from zero.
absl::Status CheckData(const Tensor& tensor,
                       absl::Span<const uint64_t> origins = {});

}  // namespace hurray

#endif  // HURRAY_TENSOR_H_
