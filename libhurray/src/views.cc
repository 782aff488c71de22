// The methods of Tensor that make views.
#include <algorithm>
#include <utility>

#include "hurray/tensor.h"
#include "src/addressing.h"
#include "src/saturating.h"
#include "src/text.h"

namespace hurray {
namespace {

using internal::Cat;
using internal::Invalid;
using internal::ShapeText;

// Counts a negative position from the end.
absl::StatusOr<uint64_t> Position(const char* what, int64_t position,
                                  uint64_t size) {
  const uint64_t from_start = position + (position < 0 ? size : 0);
  if (from_start < size) return from_start;
  return absl::OutOfRangeError(
      Cat(what, " ", position, " is out of range for ", size));
}

// Wraps, since only a stride that is never used can overflow.
int64_t Times(uint64_t a, uint64_t b) { return a * b; }

absl::StatusOr<Dims> FillIn(absl::Span<const int64_t> sizes, uint64_t count) {
  Dims shape;
  std::optional<size_t> open;
  for (int64_t size : sizes) {
    if (size < -1 || (size == -1 && open)) {
      return Invalid("a shape has no negative size but for a single -1");
    }
    if (size == -1) open = shape.size();
    shape.push_back(size == -1 ? 1 : size);
  }
  if (const uint64_t known = internal::Product(shape); open && known != 0) {
    shape[*open] = count / known;
  }
  return shape;
}

// Each new axis must fall inside a run of old axes that are evenly spaced.
std::optional<Strides> Reshape(const Dims& from, const Strides& strides,
                               const Dims& to) {
  Strides result(to.size());
  size_t unused = from.size();
  uint64_t run = 1;  // What is left of the current run.
  int64_t step = 1;
  for (size_t k = to.size(); k-- > 0;) {
    while (run % to[k] != 0) {
      --unused;
      if (from[unused] == 1) continue;
      if (run == 1) step = strides[unused];
      if (strides[unused] != Times(step, run)) return std::nullopt;
      run *= from[unused];
    }
    result[k] = step;
    step = Times(step, to[k]);
    run /= to[k];
  }
  return result;
}

}  // namespace

absl::StatusOr<Strides> Tensor::ViewStrides() const {
  const Descriptor& d = descriptor();
  if (Tag(d.layout) > LayoutTag::kStrided) {
    return absl::UnimplementedError(
        Cat("a ", Name(Tag(d.layout)),
            " tensor has no views; make it dense first"));
  }
  if (d.quantization && d.quantization->scheme != Scheme::kPerTensor) {
    return absl::UnimplementedError(
        "a tensor with buffers of scales has no views; make it dense first");
  }
  if (!size()) {
    return Invalid("the shape ", ShapeText(shape()),
                   " is dynamic or too large for a view");
  }
  return *strides();
}

absl::StatusOr<Tensor> Tensor::Restride(Dims shape, Strides strides,
                                        int64_t first, bool freeze) const {
  Descriptor d = descriptor();
  d.shard.reset();
  d.statistics.reset();
  d.member_role.reset();
  if (internal::HasAddresses(shape)) {
    // Six-bit elements meet a byte's edge only at the start of a group.
    const int64_t first_bit = first * BitWidth(d);
    if (first_bit % 8 != 0) {
      return Invalid("a view of ", Name(d.type),
                     " must start on a byte, and element ", first, " does not");
    }
    d.byte_offset += first_bit / 8;
  }
  d.layout = RowMajor();
  if (strides != RowMajorStrides(shape)) d.layout = Strided{std::move(strides)};
  d.shape = std::move(shape);
  Buffer buffer = buffers()[0];
  buffer.read_only |= freeze;
  return Make(std::move(d), {std::move(buffer)}, device(), true);
}

absl::StatusOr<Tensor> Tensor::View(absl::Span<const int64_t> sizes) const {
  const Descriptor& d = descriptor();
  if (IsDynamic(d.shape) && Tag(d.layout) == LayoutTag::kRowMajor) {
    const uint64_t room = (buffers()[0].size - d.byte_offset) * 8 / BitWidth(d);
    HURRAY_TRY(to, FillIn(sizes, room));
    if (!std::equal(to.begin(), to.end(), d.shape.begin(), d.shape.end(),
                    [](uint64_t size, uint64_t declared) {
                      return declared == kDynamic || size == declared;
                    })) {
      return Invalid(ShapeText(to), " does not match ", ShapeText(d.shape));
    }
    Descriptor resolved = d;
    resolved.shape = to;
    return Create(std::move(resolved), {buffers().begin(), buffers().end()},
                  device());
  }
  HURRAY_TRY(from, ViewStrides());
  HURRAY_TRY(to, FillIn(sizes, *size()));
  if (ElementCount(to) != size()) {
    return Invalid("cannot view ", ShapeText(d.shape), " as ", ShapeText(to),
                   ", which has another number of elements");
  }
  std::optional<Strides> strides =
      is_contiguous() ? RowMajorStrides(to) : Reshape(d.shape, from, to);
  if (strides) return Restride(to, *std::move(strides), 0);
  return Invalid("cannot view ", ShapeText(d.shape), " as ", ShapeText(to),
                 " with its strides; make it contiguous first");
}

absl::StatusOr<Tensor> Tensor::Reinterpret(ElementType new_type) const {
  HURRAY_TRY(steps, ViewStrides());
  if (BitWidth(new_type) != BitWidth(descriptor())) {
    return Invalid("cannot view ", Name(type()), " as ", Name(new_type),
                   ", which has another width");
  }
  return WrapStrided({data(), 0, buffers()[0].owner, read_only()}, new_type,
                     shape(), steps, device());
}

absl::StatusOr<Tensor> Tensor::Slice(int64_t axis, int64_t start, int64_t stop,
                                     int64_t step) const {
  HURRAY_TRY(steps, ViewStrides());
  HURRAY_TRY(k, Position("axis", axis, rank()));
  if (step == 0) return Invalid("the step of a slice cannot be zero");
  Dims sizes = shape();
  // The slice as a range [low, high), whichever way it runs.
  const uint64_t low = step > 0 ? start : static_cast<uint64_t>(stop) + 1;
  const uint64_t high = step > 0 ? stop : static_cast<uint64_t>(start) + 1;
  if (low > high || high > sizes[k]) {
    return absl::OutOfRangeError(Cat("slice ", start, ":", stop, ":", step,
                                     " is out of range for ", sizes[k]));
  }
  sizes[k] = internal::CeilDiv(high - low, internal::Magnitude(step));
  const int64_t first = Times(start, steps[k]);
  if (sizes[k] > 1) steps[k] = Times(step, steps[k]);
  return Restride(std::move(sizes), steps, first);
}

absl::StatusOr<Tensor> Tensor::Select(int64_t axis, int64_t index) const {
  HURRAY_TRY(steps, ViewStrides());
  HURRAY_TRY(k, Position("axis", axis, rank()));
  HURRAY_TRY(i, Position("index", index, shape()[k]));
  const int64_t first = Times(i, steps[k]);
  Dims sizes = shape();
  sizes.erase(sizes.begin() + k);
  steps.erase(steps.begin() + k);
  return Restride(std::move(sizes), steps, first);
}

absl::StatusOr<Tensor> Tensor::Permute(absl::Span<const int64_t> axes) const {
  HURRAY_TRY(from, ViewStrides());
  Dims sizes;
  Strides steps;
  uint64_t seen = 0;
  for (int64_t axis : axes) {
    HURRAY_TRY(k, Position("axis", axis, rank()));
    if (seen >> k & 1) return Invalid("axis ", axis, " is named twice");
    seen |= uint64_t{1} << k;
    sizes.push_back(shape()[k]);
    steps.push_back(from[k]);
  }
  if (axes.size() != rank()) {
    return Invalid("got ", axes.size(), " axes for a rank of ", rank());
  }
  return Restride(std::move(sizes), std::move(steps), 0);
}

absl::StatusOr<Tensor> Tensor::BroadcastTo(const Dims& to) const {
  HURRAY_TRY(from, ViewStrides());
  bool fits = to.size() >= rank() && ElementCount(to);
  Strides steps(to.size());
  for (size_t k = 0; fits && k < rank(); ++k) {
    const size_t target = to.size() - rank() + k;
    if (shape()[k] == to[target]) steps[target] = from[k];
    fits = shape()[k] == to[target] || shape()[k] == 1;
  }
  if (!fits) {
    return Invalid("cannot broadcast ", ShapeText(shape()), " to ",
                   ShapeText(to));
  }
  return Restride(to, std::move(steps), 0, ElementCount(to) > size());
}

}  // namespace hurray
