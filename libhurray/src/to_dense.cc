#include <cstring>
#include <utility>

#include "hurray/dense.h"
#include "src/copy.h"
#include "src/dequantize.h"
#include "src/elements.h"
#include "src/indexed.h"

namespace hurray {
namespace internal {
namespace {

// Zeroed row-major memory for the tensor's shape, once it is safe to read.
absl::StatusOr<Tensor> Prepare(const Tensor& tensor, ElementType type,
                               const DenseOptions& options) {
  HURRAY_RETURN_IF_ERROR(Readable(tensor));
  if (!tensor.size() || *tensor.size() > options.max_elements) {
    return absl::ResourceExhaustedError(
        Cat("a dense tensor of shape ", ShapeText(tensor.shape()),
            " passes the limit of ", options.max_elements, " elements"));
  }
  HURRAY_RETURN_IF_ERROR(CheckIndices(tensor));
  Descriptor d{.type = type, .shape = tensor.shape()};
  if (IsExtension(type)) d.extension_type = tensor.descriptor().extension_type;
  d.buffers = {{.byte_size = FitBuffer(d)}};
  // An extension type can claim any width.
  if (d.buffers[0].byte_size / sizeof(Complex) > options.max_elements) {
    return absl::ResourceExhaustedError(
        Cat("elements of ", BitWidth(d), " bits are too wide to make dense"));
  }
  HURRAY_TRY(buffer, Allocate(d.buffers[0].byte_size));
  return Tensor::Create(std::move(d), {std::move(buffer)});
}

absl::StatusOr<Tensor> Dequantize(const Tensor& tensor, ElementType type,
                                  const DenseOptions& options) {
  const Numbers numbers(type);
  if (!numbers.writable()) {
    return absl::UnimplementedError(Cat("cannot dequantize to ", Name(type)));
  }
  HURRAY_TRY(dense, Prepare(tensor, type, options));
  const Dequantizer value_of(tensor);
  HURRAY_RETURN_IF_ERROR(value_of.Check({}));
  const Strides strides = RowMajorStrides(tensor.shape());
  std::byte* out = dense.data();
  HURRAY_RETURN_IF_ERROR(VisitStored(
      tensor, options.sequence_lengths, [&](Index index, int64_t offset) {
        const float value = value_of(index, offset);
        const int64_t at = Dot(index, strides);
        if (type == ElementType::kFloat32) {
          std::memcpy(out + at * sizeof(float), &value, sizeof(float));
        } else {
          numbers.WriteReal(out, at, value);
        }
      }));
  return dense;
}

absl::Status CanMerge(const Tensor& head) {
  const auto& layout = std::get<Composite>(head.descriptor().layout);
  if (layout.rule == CompositionRule::kGroup) {
    return absl::UnimplementedError("a group has no values; read its members");
  }
  if (layout.combine_op == CombineOp::kAdd &&
      !Numbers(head.descriptor()).writable()) {
    return absl::UnimplementedError(Cat("cannot add in ", Name(head.type())));
  }
  for (const Tensor& member : head.members()) {
    const Descriptor& d = member.descriptor();
    if (layout.combine_op == CombineOp::kReplace &&
        d.member_role == MemberRole::kCorrection && IsSparse(Tag(d.layout))) {
      return absl::UnimplementedError(
          "the format does not settle what a sparse correction replaces; read "
          "the overlay's members");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Merge(const Tensor& head, const DenseOptions& options) {
  HURRAY_RETURN_IF_ERROR(CanMerge(head));
  HURRAY_TRY(dense, Prepare(head, head.type(), options));
  const bool adds = std::get<Composite>(head.descriptor().layout).combine_op ==
                    CombineOp::kAdd;
  const Numbers numbers(head.descriptor());
  const uint32_t bits = BitWidth(head.descriptor());
  const Strides strides = RowMajorStrides(head.shape());
  for (const Tensor& member : head.members()) {
    const Descriptor& d = member.descriptor();
    HURRAY_TRY(box, d.quantization ? Dequantize(member, head.type(), options)
                                   : ToDense(member, options));
    const int64_t corner = Dot(d.shard->offset, strides);
    const bool add = adds && d.member_role == MemberRole::kCorrection;
    if (!add && bits >= 8 && box.size() != 0) {
      CopyStrided(d.shape, bits, dense.data() + corner * (bits / 8), strides,
                  box.data(), *box.strides());
      continue;
    }
    HURRAY_RETURN_IF_ERROR(VisitStored(box, {}, [&](Index index, int64_t from) {
      const int64_t to = corner + Dot(index, strides);
      if (add) {
        numbers.Accumulate(dense.data(), to, box.data(), from);
      } else {
        CopyElement(dense.data(), to, box.data(), from, bits);
      }
    }));
  }
  return dense;
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> StoredElements(const Tensor& tensor,
                                      const DenseOptions& options) {
  if (tensor.buffers().empty()) return internal::Merge(tensor, options);
  HURRAY_TRY(dense, internal::Prepare(tensor, tensor.type(), options));
  const uint32_t bits = BitWidth(tensor.descriptor());
  const Strides strides = RowMajorStrides(tensor.shape());
  std::byte* to = dense.data();
  const std::byte* from = tensor.data();
  if (const std::optional<Strides> steps = tensor.strides()) {
    internal::CopyStrided(tensor.shape(), bits, to, strides, from, *steps);
    return dense;
  }
  HURRAY_RETURN_IF_ERROR(internal::VisitStored(
      tensor, options.sequence_lengths,
      [&](internal::Index index, int64_t offset) {
        internal::CopyElement(to, internal::Dot(index, strides), from, offset,
                              bits);
      }));
  return dense;
}

absl::StatusOr<Tensor> ToDense(const Tensor& tensor,
                               const DenseOptions& options) {
  return tensor.descriptor().quantization
             ? internal::Dequantize(tensor, ElementType::kFloat32, options)
             : StoredElements(tensor, options);
}

}  // namespace hurray
