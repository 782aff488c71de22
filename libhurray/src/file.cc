// Looking up, loading and saving named tensors.
#include "hurray/file.h"

#include <algorithm>
#include <numeric>

#include "src/records.h"
#include "src/text.h"

namespace hurray {

using internal::Quote;
using internal::Within;

void File::SortNames() {
  by_name_.resize(records_.size());
  std::iota(by_name_.begin(), by_name_.end(), 0);
  std::sort(by_name_.begin(), by_name_.end(), [&](size_t a, size_t b) {
    return records_[a].placement.name < records_[b].placement.name;
  });
}

absl::StatusOr<Tensor> File::Get(std::string_view name) const {
  const auto found = std::partition_point(
      by_name_.begin(), by_name_.end(),
      [&](size_t i) { return records_[i].placement.name < name; });
  if (found == by_name_.end() || records_[*found].placement.name != name) {
    return absl::NotFoundError("the file has no tensor " + Quote(name));
  }
  const Record& record = records_[*found];
  size_t end = *found + 1;
  while (end < records_.size() &&
         records_[end].placement.depth > record.placement.depth) {
    ++end;
  }
  HURRAY_RETURN_IF_ERROR(internal::CheckRecords({&record, end - *found}));
  return record.tensor;
}

absl::Status File::Verify() const { return internal::CheckRecords(records_); }

absl::Status Save(const std::string& path,
                  absl::Span<const NamedTensor> tensors,
                  const Metadata& metadata, const WriteOptions& options) {
  HURRAY_TRY(writer, FileWriter::Create(path, options));
  for (const auto& [name, tensor] : tensors) {
    HURRAY_RETURN_IF_ERROR(writer.Add(name, tensor));
  }
  return writer.Commit(metadata);
}

absl::StatusOr<std::vector<NamedTensor>> Load(const std::string& path) {
  HURRAY_TRY(file, File::Open(path));
  HURRAY_RETURN_IF_ERROR(Within(Quote(path), file.Verify()));
  std::vector<NamedTensor> tensors;
  for (const auto& [placement, tensor] : file.records()) {
    if (placement.depth == 0) tensors.push_back({placement.name, tensor});
  }
  return tensors;
}

}  // namespace hurray
