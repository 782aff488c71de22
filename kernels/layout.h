// How the elements of a paged tensor lie in memory. Plain data, shared by the
// CPU and CUDA kernels.
#ifndef KVFERRY_KERNELS_LAYOUT_H_
#define KVFERRY_KERNELS_LAYOUT_H_

#include <cstdint>

namespace kvferry::kernels {

// The types that a cast can read and write. Any other type is kOpaque, and
// moves only to kOpaque of the same width.
enum class Type : uint8_t {
  kOpaque,
  kFloat32,
  kFloat16,
  kBfloat16,
  kFloat8E4m3,  // OCP e4m3fn: no infinity, largest value 448.
  kFloat8E5m2,
  kInt8,
};

// The elements of one token: `parts` tensors (key and value, where they are
// interleaved) of `heads` by `dim`.
struct Shape {
  int64_t parts = 1;
  int64_t heads = 1;
  int64_t dim = 1;

  bool operator==(const Shape&) const = default;
};

// Element d of a head is at (d / split) * dim_outer + (d % split) * dim_inner.
// Strides are in bytes, multiples of the element's width, and may be negative.
// A source's may be zero.
struct Layout {
  Type type = Type::kOpaque;
  int32_t element_bytes = 1;  // 1, 2, 4, 8 or 16.
  int64_t page_size = 1;      // Slots in a page.
  int64_t split = 1;          // Divides Shape::dim; equals it when not split.
  int64_t page = 0;
  int64_t slot = 0;
  int64_t part = 0;
  int64_t head = 0;
  int64_t dim_outer = 0;
  int64_t dim_inner = 0;

  bool operator==(const Layout&) const = default;
};

// A cast stores round(float(element) * multiply / divide), each step in
// float32.
struct Scale {
  float multiply = 1;
  float divide = 1;

  bool operator==(const Scale&) const = default;
};

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_LAYOUT_H_
