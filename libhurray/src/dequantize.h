// The scales and zero points of a quantized tensor.
#ifndef HURRAY_SRC_DEQUANTIZE_H_
#define HURRAY_SRC_DEQUANTIZE_H_

#include <cstddef>
#include <cstdint>

#include "hurray/tensor.h"
#include "src/addressing.h"
#include "src/elements.h"

namespace hurray::internal {

// The tensor must be Readable, with checked indices, and must outlive this.
class Dequantizer {
 public:
  explicit Dequantizer(const Tensor& tensor);

  // Checks the values of the scales and zero points.
  absl::Status Check(Index origins) const;

  // The real value of the element at `index`, stored at `offset`.
  float operator()(Index index, int64_t offset) const;

 private:
  uint64_t ParameterOf(Index index, int64_t offset) const;
  absl::Status CheckParameter(uint64_t i, Index origins) const;

  const Tensor& tensor_;
  const Quantization& q_;
  const BlockPaged* slots_ = nullptr;  // Set if each page slot has a scale.
  Numbers stored_;
  Numbers scale_numbers_;
  const std::byte* scales_ = nullptr;
  const std::byte* zero_points_ = nullptr;
};

}  // namespace hurray::internal

#endif  // HURRAY_SRC_DEQUANTIZE_H_
