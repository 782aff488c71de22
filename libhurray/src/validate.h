// The parts of descriptor validation.
#ifndef HURRAY_SRC_VALIDATE_H_
#define HURRAY_SRC_VALIDATE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "hurray/descriptor.h"
#include "src/text.h"

namespace hurray::internal {

// A broken rule. `field` is a name from wire_fields.h.
struct Fault {
  std::string field;
  std::string cause;
};
using Verdict = std::optional<Fault>;

[[gnu::cold]] Verdict MakeFault(std::string_view field,
                                std::initializer_list<Piece> cause);

template <typename... Args>
Verdict Blame(std::string_view field, const Args&... cause) {
  return MakeFault(field, {Piece(cause)...});
}

// The fault as an error, for a descriptor whose bytes start at `origin`.
absl::Status Report(const Descriptor& d, const Fault& fault, uint64_t origin);

Verdict CheckDescriptor(const Descriptor& d);
Verdict CheckLayout(const Descriptor& d);
// The fields of a dense layout against the shape, whatever the buffers.
Verdict CheckDenseFields(const Descriptor& d);
Verdict CheckQuantization(const Descriptor& d);

// A list that needs one entry for each dimension.
Verdict CheckPerDimension(const Descriptor& d, std::string_view field,
                          size_t size);
// A buffer that must have exactly `bytes` bytes.
Verdict CheckExactSize(const Descriptor& d, size_t buffer, const char* role,
                       uint64_t bytes);

// The size of the buffer table without quantization's buffers.
size_t LayoutBufferCount(const Descriptor& d);
// The stored elements of a sparse tensor.
std::optional<uint64_t> StoredCount(const Layout& layout);

// For schemes that keep their parameters in buffers.
ElementType ScaleType(const Quantization& q);
uint64_t ScaleCount(const Descriptor& d);
bool HasZeroPoints(const Quantization& q);
// Whether the integer type can hold the value.
bool Represents(ElementType type, int64_t value);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_VALIDATE_H_
