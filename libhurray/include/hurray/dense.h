// The elements of a tensor in any layout: their addresses, their values, and
// conversion to and from row-major. All of it needs host memory and a shape
// with no dynamic dimension, and is safe on index buffers that nobody checked.
#ifndef HURRAY_DENSE_H_
#define HURRAY_DENSE_H_

#include <cstdint>
#include <optional>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hurray/tensor.h"

namespace hurray {

struct DenseOptions {
  // A few bytes can describe a vast sparse or broadcast tensor. One with more
  // elements than this gets kResourceExhausted before anything is allocated.
  uint64_t max_elements = uint64_t{1} << 34;

  // The tokens in each sequence of a block-paged tensor. The format does not
  // record them, so they are needed where several sequences share spare slots.
  absl::Span<const uint64_t> sequence_lengths;
};

// Where an element is stored, in elements from Tensor::data(). Nothing if a
// sparse tensor leaves it out. For a composite, ask its members.
absl::StatusOr<std::optional<int64_t>> ElementOffset(
    const Tensor& tensor, absl::Span<const uint64_t> index,
    const DenseOptions& options = {});

// A new row-major tensor of the logical values: zero where a sparse tensor has
// none, float32 if quantized, and merged for a partition or an overlay. A
// group, and an overlay that replaces with a sparse member, get kUnimplemented.
absl::StatusOr<Tensor> ToDense(const Tensor& tensor,
                               const DenseOptions& options = {});

// Like ToDense, but quantized elements stay as they are stored, and the result
// does not say how to scale them.
absl::StatusOr<Tensor> StoredElements(const Tensor& tensor,
                                      const DenseOptions& options = {});

// A new tensor with the values of ToDense(tensor) in `layout`. Counts (nnz,
// num_pages, num_seqs) are worked out. A sparse layout leaves out elements
// whose bits are all zero, a block-paged one holds one sequence, and a
// partition cuts axis 0 evenly. Strides that would lose a value are refused.
absl::StatusOr<Tensor> FromDense(const Tensor& tensor, Layout layout);

struct Complex {
  double real = 0;
  double imag = 0;
  bool operator==(const Complex&) const = default;
};

// A bool is an unsigned 0 or 1. Floats wider than a double are rounded.
using Scalar = std::variant<int64_t, uint64_t, double, Complex>;

// Visits the values of ToDense(tensor) in order, or none on an error.
absl::Status ForEachValue(const Tensor& tensor,
                          absl::FunctionRef<void(const Scalar&)> visit,
                          const DenseOptions& options = {});

// All statistics but N:M sparsity. The range, mean and deviation cover the
// finite real values, and are left out if there are none.
absl::StatusOr<Statistics> ComputeStatistics(const Tensor& tensor,
                                             const DenseOptions& options = {});

}  // namespace hurray

#endif  // HURRAY_DENSE_H_
