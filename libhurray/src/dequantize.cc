#include "src/dequantize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "src/indexed.h"
#include "src/saturating.h"
#include "src/validate.h"

namespace hurray::internal {
namespace {

// The levels of QLoRA's NormalFloat4, which the format fixes.
constexpr float kNf4Levels[16] = {-1.0f,
                                  -0.6961928009986877f,
                                  -0.5250730514526367f,
                                  -0.39491748809814453f,
                                  -0.28444138169288635f,
                                  -0.18477343022823334f,
                                  -0.09105003625154495f,
                                  0.0f,
                                  0.07958029955625534f,
                                  0.16093020141124725f,
                                  0.24611230194568634f,
                                  0.33791524171829224f,
                                  0.44070982933044434f,
                                  0.5626170039176941f,
                                  0.7229568362236023f,
                                  1.0f};

}  // namespace

Dequantizer::Dequantizer(const Tensor& tensor)
    : tensor_(tensor),
      q_(*tensor.descriptor().quantization),
      stored_(tensor.type()),
      scale_numbers_(ScaleType(q_)) {
  if (q_.scheme == Scheme::kPerTensor) return;
  if (q_.scheme == Scheme::kPerBlock) {
    slots_ = std::get_if<BlockPaged>(&tensor.descriptor().layout);
  }
  scales_ = tensor.buffers()[q_.scale_buffer].data;
  if (!HasZeroPoints(q_)) return;
  zero_points_ = tensor.buffers()[q_.zero_point_buffer].data;
  if (q_.zero_point_buffer == q_.scale_buffer) {
    zero_points_ +=
        PackedBytes(BitWidth(ScaleType(q_)), ScaleCount(tensor.descriptor()));
  }
}

absl::Status Dequantizer::CheckParameter(uint64_t i, Index origins) const {
  const auto offset = [&](uint32_t buffer, const std::byte* at) {
    return (origins.empty() ? 0 : origins[buffer]) +
           (at - tensor_.buffers()[buffer].data);
  };
  const double scale = scale_numbers_.ReadReal(scales_, i);
  const bool nf4 = q_.scheme == Scheme::kNf4;
  if (!std::isfinite(scale) || (nf4 ? scale < 0 : scale == 0)) {
    return Malformed(
        Indexed("scales", i),
        offset(q_.scale_buffer, scales_ + i * BitWidth(ScaleType(q_)) / 8),
        nf4 ? "must be finite and not negative"
            : "must be finite and not zero");
  }
  if (q_.scheme != Scheme::kPerChannel || zero_points_ == nullptr ||
      Represents(tensor_.type(), Load<int32_t>(zero_points_, i))) {
    return absl::OkStatus();
  }
  return Malformed(
      Indexed("zero_points", i),
      offset(q_.zero_point_buffer, zero_points_ + i * sizeof(int32_t)),
      Cat("does not fit in ", Name(tensor_.type())));
}

absl::Status Dequantizer::Check(Index origins) const {
  if (q_.scheme == Scheme::kPerTensor) return absl::OkStatus();
  // The scales of slots that hold no token are undefined.
  std::vector<uint64_t> filled(slots_ != nullptr ? slots_->num_pages : 0);
  const auto fill = [&](uint64_t page, uint64_t tokens) {
    filled[page] = std::max(filled[page], tokens);
  };
  if (slots_ != nullptr && !VisitPages(tensor_, {}, fill).ok()) {
    VisitFullPages(tensor_, fill);
  }
  const uint64_t count = ScaleCount(tensor_.descriptor());
  for (uint64_t i = 0; i < count; ++i) {
    if (slots_ == nullptr ||
        i % slots_->page_size < filled[i / slots_->page_size]) {
      HURRAY_RETURN_IF_ERROR(CheckParameter(i, origins));
    }
  }
  return absl::OkStatus();
}

uint64_t Dequantizer::ParameterOf(Index index, int64_t offset) const {
  const Dims& shape = tensor_.shape();
  if (q_.scheme == Scheme::kPerChannel) return index[q_.axis];
  if (slots_ != nullptr) return offset / (shape[1] * shape[2]);
  uint64_t outer = 0;
  for (size_t k = 0; k < shape.size(); ++k) {
    if (k != q_.axis) outer = outer * shape[k] + index[k];
  }
  return outer * CeilDiv(shape[q_.axis], q_.block_size) +
         index[q_.axis] / q_.block_size;
}

float Dequantizer::operator()(Index index, int64_t offset) const {
  const double stored = stored_.ReadReal(tensor_.data(), offset);
  if (q_.scheme == Scheme::kPerTensor) {
    return q_.scale * static_cast<float>(stored - q_.zero_point);
  }
  const uint64_t i = ParameterOf(index, offset);
  const auto scale = static_cast<float>(scale_numbers_.ReadReal(scales_, i));
  if (q_.scheme == Scheme::kNf4) {
    return scale * kNf4Levels[static_cast<int>(stored)];
  }
  const int32_t zero =
      zero_points_ == nullptr ? 0 : Load<int32_t>(zero_points_, i);
  return scale * static_cast<float>(stored - zero);
}

}  // namespace hurray::internal
