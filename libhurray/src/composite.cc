#include "src/composite.h"

#include <algorithm>
#include <random>

#include "absl/numeric/int128.h"
#include "src/saturating.h"

namespace hurray::internal {
namespace {

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

// A number modulo kPrime for each coordinate of each axis, which the writer of
// an input cannot predict.
uint64_t Label(size_t axis, uint64_t coordinate) {
  static const uint64_t kSeed = [] {
    std::random_device device;
    return uint64_t{device()} << 32 | device();
  }();
  const auto mix = [](uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  };
  return mix(mix(kSeed + axis) ^ coordinate) % kPrime;
}

// Give each cell a random weight: the product, over axes, of the difference of
// the labels at its two sides. Differences telescope, so a box weighs this.
uint64_t Weight(const Dims& offset, const Dims& shape) {
  absl::uint128 weight = 1;
  for (size_t k = 0; k < shape.size(); ++k) {
    weight *= Label(k, offset[k] + shape[k]) + kPrime - Label(k, offset[k]);
    weight %= kPrime;
  }
  return absl::Uint128Low64(weight);
}

// Comparing boxes in pairs would take quadratic time. Instead: an exact cover
// weighs what the head does, and any other set of boxes has a chance of about
// rank / 2^61 of doing so.
Verdict CheckCover(const Descriptor& head, absl::Span<const Tensor> members) {
  uint64_t weight = 0;
  uint64_t volume = 0;
  for (const Tensor& member : members) {
    const Dims& offset = member.descriptor().shard->offset;
    weight = (weight + Weight(offset, member.shape())) % kPrime;
    volume = Add(volume, Product(member.shape()));
  }
  if (weight == Weight(Dims(head.shape.size()), head.shape)) return {};
  return Blame("composition_rule", "the members of the partition ",
               volume < Product(head.shape) ? "leave a gap in " : "overlap in ",
               ShapeText(head.shape));
}

size_t Depth(absl::Span<const Tensor> members) {
  size_t below = 0;
  for (const Tensor& member : members) {
    if (member.buffers().empty()) {
      below = std::max(below, Depth(member.members()));
    }
  }
  return below + 1;
}

}  // namespace

Verdict CheckMember(const Descriptor& head, size_t position,
                    const Descriptor& member) {
  const CompositionRule rule = std::get<Composite>(head.layout).rule;
  const bool overlay = rule == CompositionRule::kOverlay;
  if (member.member_role.has_value() != overlay) {
    return Blame("flags",
                 "the members of an overlay, and no others, need a "
                 "member section");
  }
  if (rule == CompositionRule::kGroup) return {};
  if (!member.shard) return Blame("flags", "a member needs a shard section");
  if (member.shard->parent_shape != head.shape) {
    return Blame("shard.parent_shape", ShapeText(member.shard->parent_shape),
                 " differs from the head's ", ShapeText(head.shape));
  }
  if (member.quantization ? Kind(head.type) != TypeKind::kFloat
                          : member.type != head.type ||
                                member.extension_type != head.extension_type) {
    return Blame("type_tag", "the member's values are ",
                 member.quantization ? "floats" : Name(member.type),
                 ", but the head's are ", Name(head.type));
  }
  if (!overlay) return {};
  if ((member.member_role == MemberRole::kBase) != (position == 0)) {
    return Blame("member_role", "the first member, and no other, is the base");
  }
  if (position == 0 && member.shape != head.shape) {
    return Blame("shape", "the base must span the head's ",
                 ShapeText(head.shape));
  }
  return {};
}

Verdict CheckMembers(const Descriptor& head, absl::Span<const Tensor> members) {
  const auto& layout = std::get<Composite>(head.layout);
  if (members.size() != layout.member_count) {
    return Blame("member_count", "is ", layout.member_count,
                 ", but the number of members is ", members.size());
  }
  if (Depth(members) > kMaxDepth) {
    return Blame("layout_tag", "composites nest more than 8 deep");
  }
  return layout.rule == CompositionRule::kPartition ? CheckCover(head, members)
                                                    : Verdict();
}

}  // namespace hurray::internal
