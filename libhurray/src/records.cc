#include "src/records.h"

#include <algorithm>
#include <utility>

#include "src/composite.h"
#include "src/indexed.h"
#include "src/text.h"
#include "src/validate.h"

namespace hurray::internal {
namespace {

absl::Status Named(const Placement& placement, const absl::Status& status) {
  if (status.ok() || placement.name.empty()) return status;
  return Within(Cat("tensor ", Quote(placement.name)), status);
}

// Appends the members' records, and then the tensor's own.
absl::Status Bind(Unbound unbound, NextUnbound next,
                  std::vector<Record>& records) {
  auto& [placement, d, buffers] = unbound;
  const auto* head = std::get_if<Composite>(&d.layout);
  if (head == nullptr) {
    HURRAY_TRY(tensor, Tensor::Create(std::move(d), std::move(buffers)));
    records.push_back({std::move(placement), std::move(tensor)});
    return absl::OkStatus();
  }
  if (placement.depth == kMaxDepth) {
    return Named(placement,
                 Report(d, {"layout_tag", "composites nest more than 8 deep"},
                        placement.offset));
  }
  std::vector<Tensor> members;
  while (members.size() < head->member_count) {
    HURRAY_TRY(member, next());
    if (!member) break;
    if (Verdict fault = CheckMember(d, members.size(), member->descriptor)) {
      return Named(member->placement, Report(member->descriptor, *fault,
                                             member->placement.offset));
    }
    member->placement.depth = placement.depth + 1;
    HURRAY_RETURN_IF_ERROR(Bind(*std::move(member), next, records));
    members.push_back(records.back().tensor);
  }
  if (Verdict fault = CheckMembers(d, members)) {
    return Named(placement, Report(d, *fault, placement.offset));
  }
  HURRAY_TRY(tensor, Tensor::Compose(std::move(d), std::move(members)));
  records.push_back({std::move(placement), std::move(tensor)});
  return absl::OkStatus();
}

absl::Status FlattenInto(const Tensor& tensor, const std::string& suffix,
                         std::vector<Encoded>& out) {
  if (!IsHostAccessible(tensor.device())) return Readable(tensor);
  HURRAY_TRY(compact, tensor.Compact());
  HURRAY_RETURN_IF_ERROR(CheckData(compact));
  HURRAY_TRY(descriptor, Encode(compact.descriptor()));
  out.push_back({std::move(descriptor), std::move(compact), suffix});
  for (size_t i = 0; i < tensor.members().size(); ++i) {
    HURRAY_RETURN_IF_ERROR(
        FlattenInto(tensor.members()[i], Cat(suffix, ".", i), out));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Unbound> DecodeAt(std::string_view bytes, uint64_t offset) {
  HURRAY_TRY(descriptor, Decode(bytes, nullptr, offset));
  return Unbound{{.offset = offset,
                  .descriptor_length = static_cast<uint32_t>(bytes.size()),
                  .version_minor = MinorVersion(bytes)},
                 std::move(descriptor)};
}

absl::Status ReadTree(NextUnbound next, std::vector<Record>& records) {
  HURRAY_TRY(root, next());
  if (!root) return absl::OkStatus();
  const size_t first = records.size();
  HURRAY_RETURN_IF_ERROR(Bind(*std::move(root), next, records));
  std::sort(records.begin() + first, records.end(),
            [](const Record& a, const Record& b) {
              return a.placement.offset < b.placement.offset;
            });
  return absl::OkStatus();
}

absl::Status CheckRecords(absl::Span<const Record> records) {
  for (const auto& [placement, tensor] : records) {
    HURRAY_RETURN_IF_ERROR(
        Named(placement, CheckData(tensor, placement.buffer_offsets)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Encoded>> Flatten(const Tensor& tensor) {
  std::vector<Encoded> out;
  HURRAY_RETURN_IF_ERROR(FlattenInto(tensor, "", out));
  return out;
}

}  // namespace hurray::internal
