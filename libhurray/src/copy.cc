#include "src/copy.h"

#include <cstring>
#include <functional>

#include <algorithm>
#include <cstdlib>
#include <vector>
#include "hurray/dense.h"
#include "src/elements.h"
#include "src/indexed.h"

namespace hurray {
namespace internal {
namespace {

// The innermost axis, after merging the axes that continue it on both sides.
struct Run {
  int64_t count = 1;
  int64_t to_stride = 1;
  int64_t from_stride = 1;
};

template <int64_t kBytes>
void CopyEach(const Run& run, std::byte* to, const std::byte* from) {
  for (int64_t i = 0; i < run.count; ++i) {
    std::memcpy(to + i * run.to_stride * kBytes,
                from + i * run.from_stride * kBytes, kBytes);
  }
}

void CopyBytes(const Run& run, int64_t bytes, std::byte* to,
               const std::byte* from) {
  if (run.to_stride == 1 && from == nullptr) {
    std::memset(to, 0, run.count * bytes);
  } else if (from == nullptr) {
    for (int64_t i = 0; i < run.count; ++i) {
      std::memset(to + i * run.to_stride * bytes, 0, bytes);
    }
  } else if (run.to_stride == 1 && run.from_stride == 1) {
    std::memcpy(to, from, run.count * bytes);
  } else if (bytes == 1) {
    CopyEach<1>(run, to, from);
  } else if (bytes == 2) {
    CopyEach<2>(run, to, from);
  } else if (bytes == 4) {
    CopyEach<4>(run, to, from);
  } else {
    for (int64_t i = 0; i < run.count; ++i) {
      CopyElement(to, i * run.to_stride, from, i * run.from_stride, bytes * 8);
    }
  }
}

// Whether two indices of a valid tensor have one address.
bool Aliases(const Dims& shape, const Strides& strides) {
  if (!HasAddresses(shape)) return false;
  std::vector<std::pair<uint64_t, uint64_t>> axes;  // Stride and extent.
  for (size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] > 1) axes.emplace_back(std::abs(strides[k]), shape[k]);
  }
  std::ranges::sort(axes);
  uint64_t reach = 0;
  bool nested = true;
  for (const auto& [stride, extent] : axes) {
    if (stride == 0) return true;
    nested &= stride > reach;
    reach += stride * (extent - 1);
  }
  if (nested) return false;

  // Interleaved axes: mark each address. A repeat comes within `reach` steps.
  Dims extents;
  Strides steps;
  for (const auto& [stride, extent] : axes) {
    extents.push_back(extent);
    steps.push_back(stride);
  }
  std::vector<bool> seen(reach + 1);
  Dims index(extents.size());
  do {
    const int64_t address = Dot(index, steps);
    if (seen[address]) return true;
    seen[address] = true;
  } while (Advance(index, extents));
  return false;
}

absl::StatusOr<Strides> WritableStrides(const Tensor& tensor) {
  HURRAY_RETURN_IF_ERROR(Readable(tensor));
  const std::optional<Strides> strides = tensor.strides();
  if (!strides || tensor.descriptor().quantization) {
    return absl::UnimplementedError(
        "only an unquantized tensor with strides can be overwritten");
  }
  if (Aliases(tensor.shape(), *strides)) {
    return absl::FailedPreconditionError(
        "a tensor whose elements share memory, as a broadcast one's do, is "
        "read-only");
  }
  if (!tensor.read_only()) return *strides;
  return absl::FailedPreconditionError("the tensor is read-only");
}

bool MayOverlap(const Buffer& a, const Buffer& b) {
  return std::less()(a.data, b.data + b.size) &&
         std::less()(b.data, a.data + a.size);
}

}  // namespace

void CopyStrided(const Dims& shape, uint32_t bits, std::byte* to,
                 const Strides& to_strides, const std::byte* from,
                 const Strides& from_strides) {
  if (!HasAddresses(shape)) return;
  Run run;
  Dims outer = shape;
  for (; !outer.empty(); outer.pop_back()) {
    const size_t k = outer.size() - 1;
    if (outer[k] == 1) continue;
    if (run.count == 1) {
      run = {1, to_strides[k], from_strides[k]};
    } else if (to_strides[k] != run.count * run.to_stride ||
               from_strides[k] != run.count * run.from_stride) {
      break;
    }
    run.count *= outer[k];
  }
  const int64_t bytes = bits / 8;
  Dims index(outer.size());
  do {
    const int64_t to_first = Dot(index, to_strides);
    const int64_t from_first = Dot(index, from_strides);
    if (bytes != 0) {
      CopyBytes(run, bytes, to + to_first * bytes,
                from == nullptr ? nullptr : from + from_first * bytes);
      continue;
    }
    for (int64_t i = 0; i < run.count; ++i) {
      WriteBits(to, to_first + i * run.to_stride, bits,
                from == nullptr
                    ? 0
                    : ReadBits(from, from_first + i * run.from_stride, bits));
    }
  } while (Advance(index, outer));
}

}  // namespace internal

absl::Status Tensor::CopyFrom(const Tensor& source) const {
  HURRAY_TRY(steps, internal::WritableStrides(*this));
  HURRAY_RETURN_IF_ERROR(internal::Readable(source));
  const Descriptor& other = source.descriptor();
  if (other.type != type() || other.quantization ||
      other.extension_type != descriptor().extension_type) {
    return internal::Invalid(
        "cannot copy ", other.quantization ? "quantized " : "",
        Name(other.type), " into ", Name(type()), "; convert it first");
  }
  if (other.shape != shape()) {
    return internal::Invalid("cannot copy shape ",
                             internal::ShapeText(other.shape), " into ",
                             internal::ShapeText(shape()));
  }
  const bool direct = source.strides() &&
                      !internal::MayOverlap(buffers()[0], source.buffers()[0]);
  HURRAY_TRY(from,
             direct ? source : ToDense(source, {.max_elements = INT64_MAX}));
  internal::CopyStrided(shape(), BitWidth(other), data(), steps, from.data(),
                        *from.strides());
  return absl::OkStatus();
}

absl::Status Tensor::Clear() const {
  HURRAY_TRY(steps, internal::WritableStrides(*this));
  internal::CopyStrided(shape(), BitWidth(descriptor()), data(), steps, nullptr,
                        steps);
  return absl::OkStatus();
}

}  // namespace hurray
