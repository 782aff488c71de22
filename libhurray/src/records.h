// What streams and files share: composites as flat runs of tensors.
#ifndef HURRAY_SRC_RECORDS_H_
#define HURRAY_SRC_RECORDS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hurray/record.h"

namespace hurray::internal {

// A valid descriptor and its buffers, not yet bound to any members.
struct Unbound {
  Placement placement;
  Descriptor descriptor;
  std::vector<Buffer> buffers;
};

// Decodes the whole of `bytes`, which lie at `offset`. Leaves out the buffers.
absl::StatusOr<Unbound> DecodeAt(std::string_view bytes, uint64_t offset);

// Gives nothing at the end of the input.
using NextUnbound = absl::FunctionRef<absl::StatusOr<std::optional<Unbound>>()>;

// Appends the records of one tensor and its members, or none at the end.
absl::Status ReadTree(NextUnbound next, std::vector<Record>& records);

// CheckData, with errors that point into the input.
absl::Status CheckRecords(absl::Span<const Record> records);

struct Encoded {
  std::string descriptor;
  Tensor tensor;
  std::string suffix;  // ".0.2" for member 2 of member 0.
};

// The tensor and its members in write order, compact and checked.
absl::StatusOr<std::vector<Encoded>> Flatten(const Tensor& tensor);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_RECORDS_H_
