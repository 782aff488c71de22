#include "trial/pools/arrange.h"

#include <algorithm>
#include <array>
#include <map>

#include "agent/base/status.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

constexpr int64_t kTensorAlignment = 4096;
constexpr double kMaxTensorBytes = 0x1p46;

// One number for each Axis.
struct ByAxis : std::array<int64_t, 7> {
  int64_t& operator[](Axis axis) { return at(static_cast<int>(axis)); }
};

// Where one view lies.
struct Place {
  // Views with the same layer and part here share a tensor. -1 stands for all.
  std::pair<int, int> tensor;
  int64_t offset = 0;  // Bytes into that tensor.
  int64_t end = 0;     // The tensor is at least so long.
};

bool SharesParts(const PartSpec& part) {
  return std::ranges::count(part.order, Axis::kPart) > 0;
}

// Sets the view's shape and strides.
absl::StatusOr<Place> PlaceView(const PoolSpec& spec, int index, int layer,
                                ByAxis extents, View& view) {
  using enum Axis;
  const PartSpec& part = spec.parts[index];
  Order axes = {kPage, kSlot, kHead, kDim};
  if (part.x > 0) axes.push_back(kX);
  for (const Axis axis : axes) view.shape.push_back(extents[axis]);

  Place place{.tensor = {layer, part.offset ? -1 : index}};
  // In floating point, which cannot overflow and is exact below the limit.
  double start = part.offset.value_or(0);
  double end = 1;
  if (part.order.empty()) {
    view.strides = part.strides;
    double low = 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      (view.strides[i] < 0 ? low : end) +=
          static_cast<double>(view.strides[i]) * (view.shape[i] - 1);
    }
    if (part.offset && start < -low) {
      return Invalid("the negative strides of part ", Quoted(part.name),
                     " need an offset of at least ", -low);
    }
    start = std::max(start, -low);
    end += start;
  } else {
    ByAxis strides{};
    for (size_t i = part.order.size(); i-- > 0;) {
      strides[part.order[i]] = std::min(end, kMaxTensorBytes);
      end *= extents[part.order[i]];
    }
    for (const Axis axis : axes) view.strides.push_back(strides[axis]);
    if (strides[kLayer] != 0) place.tensor.first = -1;
    if (strides[kPart] != 0) place.tensor.second = -1;
    start =
        strides[kLayer] * layer +
        strides[kPart] * std::count_if(spec.parts.begin(),
                                       spec.parts.begin() + index, SharesParts);
  }
  if (end * part.element.bytes > kMaxTensorBytes) {
    return Invalid("a tensor of this pool would take more than ",
                   FormatBytes(kMaxTensorBytes));
  }
  place.offset = start * part.element.bytes;
  place.end = end * part.element.bytes;
  return place;
}

}  // namespace

absl::StatusOr<Arrangement> Arrangement::Create(const PoolSpec& spec, int rank,
                                                int64_t pages,
                                                int64_t page_size) {
  const std::vector<int> numbers = spec.LayersOf(rank / spec.tp / spec.cp);
  const int64_t layers = std::ssize(numbers);

  Arrangement result;
  std::vector<Place> places;
  std::map<std::pair<int, int>, int64_t> tensors;
  for (size_t index = 0; index < spec.parts.size(); ++index) {
    const PartSpec& own = spec.parts[index];
    Part& part = result.parts_.emplace_back();
    part.name = own.name;
    part.shard.layers = numbers;
    part.shard.first_head = rank % spec.tp * own.heads / spec.tp;
    part.shard.total_heads = own.heads;
    part.shard.token_rank = rank / spec.tp % spec.cp;
    part.shard.token_ranks = spec.cp;
    part.shard.token_block = spec.token_block;
    if (own.scale != 1) part.scales.assign(layers, {own.scale});
    const int64_t x = std::max<int64_t>(own.x, 1);
    const ByAxis extents = {
        {layers, std::ranges::count_if(spec.parts, SharesParts), pages,
         page_size, std::max<int64_t>(own.heads / spec.tp, 1),
         own.dim / own.element.packed / x, x}};
    for (int layer = 0; layer < layers; ++layer) {
      View& view = part.layers.emplace_back();
      view.dtype = own.element.name;
      KVFERRY_ASSIGN_OR_RETURN(const Place place,
                               PlaceView(spec, index, layer, extents, view));
      tensors[place.tensor] = std::max(tensors[place.tensor], place.end);
      places.push_back(place);
    }
  }
  // From here on, `tensors` holds where each starts, not how long it is.
  for (auto& [tensor, length] : tensors) {
    const int64_t padded =
        (length + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment;
    length = std::exchange(result.bytes_, result.bytes_ + padded);
  }
  auto place = places.begin();
  for (Part& part : result.parts_) {
    for (View& view : part.layers) {
      view.data =
          reinterpret_cast<void*>(tensors[place->tensor] + place->offset);
      ++place;
    }
  }
  return result;
}

std::vector<Part> Arrangement::At(std::byte* base,
                                  const std::shared_ptr<const void>& owner,
                                  const Location& location) const {
  std::vector<Part> parts = parts_;
  for (Part& part : parts) {
    for (View& view : part.layers) {
      view.data = base + reinterpret_cast<intptr_t>(view.data);
      view.owner = owner;
      view.location = location;
    }
  }
  return parts;
}

std::vector<Part> Arrangement::Nowhere() const {
  return At(reinterpret_cast<std::byte*>(intptr_t{1} << 30));
}

}  // namespace kvferry::trial
