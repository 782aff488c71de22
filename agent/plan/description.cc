#include "agent/plan/description.h"

#include <algorithm>

#include "agent/base/status.h"
#include "hurray/descriptor.h"

namespace kvferry::plan {
namespace {

// Descriptors put the layer in front of a plane's axes.
constexpr int kLayerAxis = 0;
constexpr int kHeadAxis = 3;

hurray::Descriptor DataOf(const Geometry& geometry, const Plane& plane) {
  const Element& element = plane.element;
  hurray::Dims shape = {1};
  hurray::Strides strides = {0};
  for (int axis = 0; axis < plane.axes; ++axis) {
    shape.push_back(plane.shape[axis]);
    strides.push_back(plane.strides[axis] / element.bytes * element.packed);
  }
  if (element.packed > 1) {
    shape.push_back(element.packed);
    strides.push_back(1);
  }
  hurray::Shard shard{shape, hurray::Dims(shape.size(), 0)};
  if (geometry.tokens.ranks > 1) {
    shape.push_back(1);
    strides.push_back(0);
    shard.parent_shape.push_back(geometry.tokens.ranks);
    shard.offset.push_back(geometry.tokens.rank);
  }
  shard.parent_shape[kLayerAxis] = geometry.layers.back() + 1;
  shard.parent_shape[kHeadAxis] = plane.total_heads;
  shard.offset[kLayerAxis] = plane.layer;
  shard.offset[kHeadAxis] = plane.first_head;
  const hurray::BufferHandle buffer{
      .byte_size = static_cast<uint64_t>(geometry.region_bytes[plane.region]),
      .alignment = 4096,
      .device = geometry.memory == Location::Kind::kCuda
                    ? hurray::DeviceKind::kCuda
                    : hurray::DeviceKind::kCpu};
  return {.type = hurray::ElementTypeFromName(element.name).value(),
          .shape = shape,
          .byte_offset = static_cast<uint64_t>(plane.offset),
          .layout = hurray::Strided{strides},
          .buffers = {buffer},
          .shard = shard};
}

hurray::Descriptor GroupHead() {
  return {.type = hurray::ElementType::kUint8,
          .shape = {0},
          .layout = hurray::Composite{.member_count = 2}};
}

// One float32 per head, repeated along every other axis of `data`.
hurray::Descriptor ScalesOf(const hurray::Descriptor& data) {
  hurray::Strides strides(data.shape.size(), 0);
  strides[kHeadAxis] = 1;
  return {.type = hurray::ElementType::kFloat32,
          .shape = data.shape,
          .layout = hurray::Strided{strides},
          .buffers = {{.byte_size = data.shape[kHeadAxis] * sizeof(float)}},
          .shard = data.shard};
}

// A block-paged tensor's page pool, in the strided form. Others pass as they
// are.
absl::StatusOr<hurray::Descriptor> AsStrided(hurray::Descriptor data) {
  const auto* paged = std::get_if<hurray::BlockPaged>(&data.layout);
  if (paged == nullptr) return data;
  if (paged->layer_index == hurray::kNoLayer) {
    return Invalid("it is block-paged, and has no layer_index");
  }
  const uint64_t layer = paged->layer_index;
  data.shape = {1, paged->num_pages, paged->page_size, data.shape[1],
                data.shape[2]};
  data.shard = {data.shape, {layer, 0, 0, 0, 0}};
  data.shard->parent_shape[kLayerAxis] = layer + 1;
  data.layout = hurray::RowMajor{};
  data.buffers.resize(1);
  KVFERRY_RETURN_IF_ERROR(hurray::Validate(data));
  return data;
}

absl::StatusOr<hurray::Descriptor> DecodeData(const v1::Plane& message) {
  std::string_view bytes = message.descriptors();
  if (message.scales_size() == 0) {
    KVFERRY_ASSIGN_OR_RETURN(auto data, hurray::Decode(bytes));
    return AsStrided(std::move(data));
  }
  size_t used = 0;
  KVFERRY_ASSIGN_OR_RETURN(const auto head, hurray::Decode(bytes, &used));
  if (head != GroupHead())
    return Invalid("Plane.scales is set, but it is not a group of two");
  bytes.remove_prefix(used);
  KVFERRY_ASSIGN_OR_RETURN(auto data, hurray::Decode(bytes, &used));
  KVFERRY_ASSIGN_OR_RETURN(const auto scales,
                           hurray::Decode(bytes.substr(used)));
  if (data.shape.size() <= kHeadAxis || scales != ScalesOf(data)) {
    return Invalid("its scales are not a group with one float32 per head");
  }
  return data;
}

// Removes the last axis, which places the pool among the token ranks.
absl::Status TakeTokenAxis(hurray::Descriptor& data, Geometry& geometry) {
  auto* const strided = std::get_if<hurray::Strided>(&data.layout);
  if (strided == nullptr || !data.shard || data.shape.empty() ||
      data.shape.back() != 1) {
    return Invalid(
        "Pool.token_block is set, but it has no last axis of token ranks");
  }
  const TokenShard earlier = geometry.tokens;
  geometry.tokens.rank = data.shard->offset.back();
  geometry.tokens.ranks = data.shard->parent_shape.back();
  if (!geometry.planes.empty() && geometry.tokens != earlier) {
    return Invalid("its token rank is not the rest of the pool's");
  }
  data.shape.pop_back();
  strided->strides.pop_back();
  data.shard->offset.pop_back();
  data.shard->parent_shape.pop_back();
  return absl::OkStatus();
}

absl::Status ReadAxes(const hurray::Descriptor& data, Plane& plane) {
  const Element& element = plane.element;
  const auto strides = hurray::ElementStrides(data);
  plane.axes = static_cast<int>(data.shape.size()) - 1 - (element.packed > 1);
  if (!strides) return Invalid("its layout is neither strided nor block-paged");
  if (!data.shard) return Invalid("it has no shard section");
  if (data.quantization) {
    return Invalid("it has a quantization section; give Plane.scales instead");
  }
  if (data.buffers.size() != 1 || plane.axes < 4 || plane.axes > 5 ||
      data.shape[kLayerAxis] != 1) {
    return Invalid("its shape is not [1, page, slot, head, dim]");
  }
  bool valid = element.packed == 1 ||
               (data.shape.back() == element.packed && strides->back() == 1);
  for (int axis = 0; axis < plane.axes; ++axis) {
    plane.shape[axis] = data.shape[axis + 1];
    const int64_t stride = plane.shape[axis] == 1 ? 0 : (*strides)[axis + 1];
    valid &= stride % element.packed == 0 &&
             !__builtin_mul_overflow(stride / element.packed, element.bytes,
                                     &plane.strides[axis]);
  }
  for (size_t axis = 1; axis < data.shape.size(); ++axis) {
    valid &=
        axis == kHeadAxis || data.shard->parent_shape[axis] == data.shape[axis];
  }
  if (valid) return absl::OkStatus();
  return Invalid(
      "it splits bytes, or is a shard of more than layers and heads");
}

absl::Status ReadPlane(const v1::Plane& message, bool token_axis,
                       Geometry& geometry) {
  if (message.part() >= geometry.parts.size()) {
    return Invalid("Plane.part is ", message.part(), ", which is out of range");
  }
  if (message.region() >= kMaxPlanes) {
    return Invalid("Plane.region is ", message.region(),
                   ", which is out of range");
  }
  KVFERRY_ASSIGN_OR_RETURN(hurray::Descriptor data, DecodeData(message));
  if (token_axis) KVFERRY_RETURN_IF_ERROR(TakeTokenAxis(data, geometry));
  Plane plane{.part = static_cast<int>(message.part()),
              .region = static_cast<int>(message.region()),
              .offset = static_cast<int64_t>(data.byte_offset),
              .scales = {message.scales().begin(), message.scales().end()}};
  KVFERRY_ASSIGN_OR_RETURN(plane.element, FindElement(hurray::Name(data.type)));
  KVFERRY_RETURN_IF_ERROR(ReadAxes(data, plane));
  plane.layer =
      std::min<uint64_t>(data.shard->offset[kLayerAxis], kMaxLayerNumber);
  plane.first_head = data.shard->offset[kHeadAxis];
  plane.total_heads = data.shard->parent_shape[kHeadAxis];

  const hurray::BufferHandle& buffer = data.buffers[0];
  const bool cuda = buffer.device == hurray::DeviceKind::kCuda;
  const auto memory = cuda ? Location::Kind::kCuda : Location::Kind::kHost;
  if ((!cuda && buffer.device != hurray::DeviceKind::kCpu) ||
      (!geometry.planes.empty() && memory != geometry.memory)) {
    return Invalid("its device is unknown, or not the rest of the pool's");
  }
  geometry.memory = memory;
  std::vector<int64_t>& sizes = geometry.region_bytes;
  sizes.resize(std::max<size_t>(sizes.size(), plane.region + 1));
  if (sizes[plane.region] != 0 && sizes[plane.region] != buffer.byte_size) {
    return Invalid("its region has two sizes");
  }
  sizes[plane.region] = buffer.byte_size;
  geometry.planes.push_back(std::move(plane));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Pool> Describe(const Geometry& geometry) {
  v1::Pool pool;
  pool.set_model(geometry.model);
  pool.set_whole(geometry.whole);
  pool.set_plain(geometry.plain);
  if (geometry.tokens.ranks > 1) pool.set_token_block(geometry.tokens.block);
  for (const std::string& part : geometry.parts) pool.add_parts(part);
  for (const Plane& plane : geometry.planes) {
    v1::Plane& message = *pool.add_planes();
    message.set_part(plane.part);
    message.set_region(plane.region);
    message.mutable_scales()->Add(plane.scales.begin(), plane.scales.end());
    const hurray::Descriptor data = DataOf(geometry, plane);
    std::vector<hurray::Descriptor> descriptors = {data};
    if (!plane.scales.empty())
      descriptors = {GroupHead(), data, ScalesOf(data)};
    for (const hurray::Descriptor& descriptor : descriptors) {
      KVFERRY_RETURN_IF_ERROR(
          Annotate(geometry.Name(plane),
                   hurray::Encode(descriptor, message.mutable_descriptors())));
    }
  }
  return pool;
}

absl::StatusOr<std::shared_ptr<const Geometry>> ReadDescription(
    const v1::Pool& description) {
  if (description.planes_size() > kMaxPlanes ||
      description.parts_size() > kMaxParts) {
    return Exhausted("a pool has at most ", kMaxParts, " parts and ",
                     kMaxPlanes, " views");
  }
  auto geometry = std::make_shared<Geometry>();
  geometry->model = description.model();
  geometry->whole = description.whole();
  geometry->plain = description.plain();
  geometry->tokens.block = std::max(description.token_block(), 1U);
  geometry->parts.assign(description.parts().begin(),
                         description.parts().end());
  for (const v1::Plane& plane : description.planes()) {
    if (const absl::Status read =
            ReadPlane(plane, description.token_block() != 0, *geometry);
        !read.ok()) {
      return Annotate(
          Cat("descriptor ", geometry->planes.size(), " of the peer's pool"),
          read);
    }
  }
  KVFERRY_RETURN_IF_ERROR(Annotate("the peer's pool", Finish(*geometry)));
  return geometry;
}

}  // namespace kvferry::plan
