// The tensor descriptor, and its bytes on the wire.
//
//   hurray::Descriptor tensor{.type = hurray::ElementType::kBFloat16,
//                             .shape = {3, 4},
//                             .layout = hurray::Strided{{8, 1}},
//                             .buffers = {{.byte_size = 48}}};
//   absl::StatusOr<std::string> bytes = hurray::Encode(tensor);
//
// Errors are kInvalidArgument, and read "FIELD at offset N: CAUSE".
#ifndef HURRAY_DESCRIPTOR_H_
#define HURRAY_DESCRIPTOR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hurray/device.h"
#include "hurray/element_type.h"
#include "hurray/layout.h"
#include "hurray/sections.h"

namespace hurray {

struct Descriptor {
  ElementType type = ElementType::kFloat32;
  Dims shape;  // Empty for a scalar.
  // From the start of buffer 0 to element [0, ..., 0]. Dense layouts only.
  uint64_t byte_offset = 0;
  Layout layout;
  absl::InlinedVector<BufferHandle, 3> buffers;
  std::optional<Quantization> quantization;
  std::optional<Shard> shard;
  std::optional<Statistics> statistics;
  std::optional<ExtensionType> extension_type;
  std::optional<MemberRole> member_role;

  bool operator==(const Descriptor&) const = default;
};

// Checks every rule that needs no data. If it passes and no dimension is
// dynamic, each element of a dense layout lies inside buffer 0 at an offset
// that fits in an int64_t, and other layouts' buffers have the right sizes.
absl::Status Validate(const Descriptor& descriptor);

// Validates the descriptor, and writes it in version 1.0 of the format.
absl::StatusOr<std::string> Encode(const Descriptor& descriptor);
// The same, appending to `out`, which an error leaves as it was.
absl::Status Encode(const Descriptor& descriptor, std::string* out);

// Reads and validates the descriptor at the start of `bytes`. With `used`, it
// stores the descriptor's length there and other bytes may follow; without,
// they may not. `origin` is added to the offsets in errors.
absl::StatusOr<Descriptor> Decode(std::string_view bytes,
                                  size_t* used = nullptr, uint64_t origin = 0);

// The width of one element, for extension types too.
uint32_t BitWidth(const Descriptor& descriptor);

bool IsDynamic(const Dims& shape);

// Nothing if a dimension is dynamic or the count does not fit in an int64_t.
std::optional<uint64_t> ElementCount(const Dims& shape);

// The strides of a row-major, column-major or strided tensor. Nothing for
// other layouts, or where they depend on a dynamic dimension.
std::optional<Strides> ElementStrides(const Descriptor& descriptor);

// The header's flags field, which says what sections are present.
uint32_t Flags(const Descriptor& descriptor);

}  // namespace hurray

#endif  // HURRAY_DESCRIPTOR_H_
