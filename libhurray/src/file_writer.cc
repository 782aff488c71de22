#include <algorithm>
#include <set>
#include <utility>

#include "hurray/file.h"
#include "src/atomic_file.h"
#include "src/file_format.h"
#include "src/records.h"
#include "src/text.h"

namespace hurray {

using internal::AlignUp;
using internal::Append;
using internal::IndexEntry;
using internal::Invalid;
using internal::kSectionAlignment;
using internal::Quote;

class FileWriter::Impl {
 public:
  explicit Impl(const WriteOptions& options)
      : options_(options), file_(options.durable, options.mode) {}

  absl::Status Open(const std::string& path) { return file_.Open(path); }

  absl::Status Add(std::string_view name, const Tensor& tensor,
                   absl::Span<const std::string> member_names) {
    HURRAY_RETURN_IF_ERROR(status_);
    const auto parts = internal::Flatten(tensor);
    if (!parts.ok()) {
      return internal::Within("tensor " + Quote(name), parts.status());
    }
    if (!member_names.empty() && member_names.size() != parts->size() - 1) {
      return Invalid("got ", member_names.size(), " names for ",
                     parts->size() - 1, " members");
    }
    std::vector<std::string> names;
    std::set<std::string> fresh;
    for (size_t i = 0; i < parts->size(); ++i) {
      names.push_back(i == 0 || member_names.empty()
                          ? std::string(name) + (*parts)[i].suffix
                          : member_names[i - 1]);
      HURRAY_RETURN_IF_ERROR(internal::CheckName("name", names[i]));
      if (names_.contains(names[i]) || !fresh.insert(names[i]).second) {
        return Invalid("the name ", Quote(names[i]), " appears twice");
      }
    }
    names_.merge(fresh);
    for (size_t i = 0; i < names.size(); ++i) {
      WriteTensor(std::move(names[i]), (*parts)[i]);
    }
    return status_;
  }

  absl::Status Commit(const Metadata& metadata) {
    HURRAY_TRY(kv, metadata.empty() ? std::string()
                                    : internal::EncodeMetadata(metadata));
    const uint64_t kv_offset = kv.empty() ? 0 : Write(kv, kSectionAlignment);
    const std::string index = EncodeIndex();
    std::string trailer;
    Append<uint64_t>(trailer, Write(index, kSectionAlignment));
    Append<uint64_t>(trailer, index.size());
    Append<uint64_t>(trailer, kv_offset);
    Append<uint32_t>(trailer, kv.size());
    Append<uint32_t>(trailer, internal::Crc32c(index));
    trailer.append(4, '\0').append(internal::kTrailerMagic);
    Write(trailer, 1);
    if (status_.ok()) status_ = file_.Write(0, EncodeHeader(!kv.empty()));
    if (status_.ok()) status_ = file_.Commit();
    if (!status_.ok()) return status_;
    status_ = absl::FailedPreconditionError("the file is already committed");
    return absl::OkStatus();
  }

 private:
  // Returns where the bytes went, and keeps any error.
  uint64_t Write(std::string_view bytes, uint64_t alignment) {
    const uint64_t offset = AlignUp(end_, alignment);
    if (status_.ok()) status_ = file_.Write(offset, bytes);
    end_ = offset + bytes.size();
    return offset;
  }

  void WriteTensor(std::string name, const internal::Encoded& part) {
    IndexEntry entry{std::move(name), Write(part.descriptor, kSectionAlignment),
                     static_cast<uint32_t>(part.descriptor.size())};
    const absl::Span<const Buffer> buffers = part.tensor.buffers();
    const uint64_t alignment =
        buffers.empty() ? kSectionAlignment : options_.data_alignment;
    end_ = entry.data_offset = AlignUp(end_, alignment);
    for (const Buffer& buffer : buffers) Write(buffer.chars(), alignment);
    entry.data_length = end_ - entry.data_offset;
    end_ = AlignUp(end_, alignment);
    entries_.push_back(std::move(entry));
  }

  std::string EncodeIndex() {
    if (options_.sorted_index) {
      std::sort(entries_.begin(), entries_.end(),
                [](const auto& a, const auto& b) { return a.name < b.name; });
    }
    std::string out;
    Append<uint64_t>(out, entries_.size());
    for (const IndexEntry& entry : entries_) {
      internal::AppendName(out, entry.name);
      Append(out, entry.descriptor_offset);
      Append(out, entry.descriptor_length);
      Append(out, entry.data_offset);
      Append(out, entry.data_length);
      Append<uint32_t>(out, 0);
    }
    return out;
  }

  std::string EncodeHeader(bool has_metadata) const {
    std::string out(kFileMagic);
    out.append({1, 0, 0, 0});
    Append<uint32_t>(out,
                     internal::kHasIndexCrc |
                         (has_metadata ? internal::kHasMetadata : 0) |
                         (options_.sorted_index ? internal::kSortedIndex : 0));
    Append<uint32_t>(out, options_.data_alignment);
    Append<uint64_t>(out, internal::kFileHeaderBytes);
    Append<uint64_t>(out, entries_.size());
    return out;
  }

  WriteOptions options_;
  internal::AtomicFile file_;
  absl::Status status_;
  uint64_t end_ = internal::kFileHeaderBytes;
  std::vector<IndexEntry> entries_;
  std::set<std::string> names_;
};

FileWriter::FileWriter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
FileWriter::FileWriter(FileWriter&&) noexcept = default;
FileWriter& FileWriter::operator=(FileWriter&&) noexcept = default;
FileWriter::~FileWriter() = default;

absl::StatusOr<FileWriter> FileWriter::Create(const std::string& path,
                                              const WriteOptions& options) {
  if (!internal::IsDataAlignment(options.data_alignment)) {
    return Invalid("data_alignment ", internal::kDataAlignmentRule);
  }
  auto impl = std::make_unique<Impl>(options);
  HURRAY_RETURN_IF_ERROR(impl->Open(path));
  return FileWriter(std::move(impl));
}

absl::Status FileWriter::Add(std::string_view name, const Tensor& tensor,
                             absl::Span<const std::string> member_names) {
  return impl_->Add(name, tensor, member_names);
}

absl::Status FileWriter::Commit(const Metadata& metadata) {
  return impl_->Commit(metadata);
}

}  // namespace hurray
