#include "hurray/tensor.h"

#include <utility>

#include "hurray/dense.h"
#include "src/addressing.h"
#include "src/composite.h"
#include "src/text.h"
#include "src/validate.h"

namespace hurray {
namespace {

using internal::Invalid;

BufferHandle HandleFor(uint64_t size, const Device& device) {
  return {.byte_size = size,
          .device = device.kind,
          .memory_class = device.memory_class};
}

// The bytes of a new tensor, whose descriptor has no buffers yet.
absl::StatusOr<uint64_t> BytesFor(Descriptor& d) {
  if (BitWidth(d.type) == 0) {
    return Invalid("a plain tensor needs a built-in element type");
  }
  if (internal::Verdict fault = internal::CheckDenseFields(d)) {
    return Invalid(fault->field, " ", fault->cause);
  }
  const uint64_t bytes = internal::FitBuffer(d);
  if (bytes <= INT64_MAX) return bytes;
  return Invalid("a tensor of shape ", internal::ShapeText(d.shape),
                 " is too large to address");
}

}  // namespace

struct Tensor::State {
  Descriptor descriptor;
  std::vector<Buffer> buffers;
  std::vector<Tensor> members;
  Device device;
  bool is_view = false;
};

Tensor::Tensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

absl::StatusOr<Tensor> Tensor::Make(Descriptor descriptor,
                                    std::vector<Buffer> buffers,
                                    const Device& device, bool is_view) {
  HURRAY_RETURN_IF_ERROR(Validate(descriptor));
  if (descriptor.buffers.empty()) {
    return Invalid("a composite is made from its members, with Compose");
  }
  if (buffers.size() != descriptor.buffers.size()) {
    return Invalid("got ", buffers.size(), " buffers for a descriptor of ",
                   descriptor.buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    const uint64_t declared = descriptor.buffers[i].byte_size;
    const uint64_t given = buffers[i].data == nullptr ? 0 : buffers[i].size;
    if (given < declared) {
      return Invalid(
          "buffer ", i, " has ", given, " bytes, but ", Name(descriptor.type),
          " ", internal::ShapeText(descriptor.shape), " needs ", declared);
    }
    buffers[i].size = declared;
  }
  return Tensor(std::make_shared<State>(
      State{std::move(descriptor), std::move(buffers), {}, device, is_view}));
}

absl::StatusOr<Tensor> Tensor::Create(Descriptor descriptor,
                                      std::vector<Buffer> buffers,
                                      const Device& device) {
  return Make(std::move(descriptor), std::move(buffers), device, false);
}

absl::StatusOr<Tensor> Tensor::Compose(Descriptor head,
                                       std::vector<Tensor> members) {
  HURRAY_RETURN_IF_ERROR(Validate(head));
  if (!head.buffers.empty())
    return Invalid("a head needs the composite layout");
  for (size_t i = 0; i < members.size(); ++i) {
    const Descriptor& member = members[i].descriptor();
    if (internal::Verdict fault = internal::CheckMember(head, i, member)) {
      return internal::Within(internal::Cat("member ", i),
                              internal::Report(member, *fault, 0));
    }
  }
  if (internal::Verdict fault = internal::CheckMembers(head, members)) {
    return internal::Report(head, *fault, 0);
  }
  return Tensor(
      std::make_shared<State>(State{std::move(head), {}, std::move(members)}));
}

absl::StatusOr<Tensor> Tensor::Wrap(Buffer buffer, ElementType type, Dims shape,
                                    const Device& device) {
  Descriptor d{.type = type, .shape = std::move(shape)};
  HURRAY_TRY(bytes, BytesFor(d));
  d.buffers = {HandleFor(IsDynamic(d.shape) ? buffer.size : bytes, device)};
  return Make(std::move(d), {std::move(buffer)}, device, true);
}

absl::StatusOr<Tensor> Tensor::WrapStrided(Buffer first, ElementType type,
                                           Dims shape, Strides strides,
                                           const Device& device) {
  Descriptor d{.type = type, .shape = std::move(shape)};
  if (IsDynamic(d.shape)) return Invalid("an array has no dynamic dimension");
  if (strides != RowMajorStrides(d.shape))
    d.layout = Strided{std::move(strides)};
  HURRAY_TRY(bytes, BytesFor(d));
  d.buffers = {HandleFor(bytes, device)};
  if (first.data != nullptr) first.data -= d.byte_offset;
  first.size = bytes;
  return Make(std::move(d), {std::move(first)}, device, true);
}

absl::StatusOr<Tensor> Tensor::Zeros(ElementType type, Dims shape) {
  Descriptor d{.type = type, .shape = std::move(shape)};
  if (IsDynamic(d.shape)) return Invalid("cannot allocate a dynamic dimension");
  HURRAY_TRY(bytes, BytesFor(d));
  HURRAY_TRY(buffer, Allocate(bytes));
  return Wrap(std::move(buffer), type, std::move(d.shape));
}

absl::StatusOr<Tensor> Tensor::Empty(ElementType type, Dims shape) {
  // Large allocations are zero at no cost, and small ones at little.
  return Zeros(type, std::move(shape));
}

const Descriptor& Tensor::descriptor() const { return state_->descriptor; }
absl::Span<const Buffer> Tensor::buffers() const { return state_->buffers; }
absl::Span<const Tensor> Tensor::members() const { return state_->members; }
const Device& Tensor::device() const { return state_->device; }

std::optional<uint64_t> Tensor::nbytes() const {
  const uint64_t bytes =
      PackedBytes(BitWidth(descriptor()), size().value_or(UINT64_MAX));
  return bytes <= INT64_MAX ? std::optional(bytes) : std::nullopt;
}

bool Tensor::is_contiguous() const {
  if (Tag(descriptor().layout) == LayoutTag::kRowMajor) return true;
  const std::optional<Strides> actual = strides();
  if (!actual || !size()) return false;
  const Strides packed = RowMajorStrides(shape());
  for (size_t k = 0; k < rank() && size() != 0; ++k) {
    if (shape()[k] != 1 && (*actual)[k] != packed[k]) return false;
  }
  return true;
}

std::byte* Tensor::data() const {
  return buffers().empty() ? nullptr
                           : buffers()[0].data + descriptor().byte_offset;
}

bool Tensor::read_only() const {
  return buffers().empty() || buffers()[0].read_only;
}

absl::StatusOr<Tensor> Tensor::Compact() const {
  if (!state_->is_view || IsDynamic(shape())) return *this;
  const bool whole_bytes =
      nbytes() && *nbytes() * 8 == *size() * BitWidth(descriptor());
  if (whole_bytes && Tag(descriptor().layout) == LayoutTag::kRowMajor &&
      buffers()[0].size == nbytes()) {
    return *this;
  }
  HURRAY_TRY(packed,
             is_contiguous() && whole_bytes ? *this : StoredElements(*this));
  Descriptor d = descriptor();
  d.layout = RowMajor();
  d.byte_offset = 0;
  d.buffers[0].byte_size = *packed.nbytes();
  return Create(std::move(d),
                {packed.buffers()[0].Part(packed.descriptor().byte_offset,
                                          *packed.nbytes())},
                packed.device());
}

}  // namespace hurray
