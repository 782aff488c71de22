#include <algorithm>
#include <set>
#include <utility>

#include "hurray/file.h"
#include "src/file_format.h"
#include "src/mapping.h"
#include "src/records.h"
#include "src/text.h"

namespace hurray {

using internal::AlignUp;
using internal::Cat;
using internal::IndexEntry;
using internal::kFileHeaderBytes;
using internal::kSectionAlignment;
using internal::kTrailerBytes;
using internal::Malformed;
using internal::Quote;
using internal::Unbound;
using internal::WireReader;

// Reads the header, the trailer and the index, and then walks the file from
// front to back, so that every byte belongs to one thing or is padding.
class File::Parser {
 public:
  // `fd` is the open file that `buffer` maps, or -1.
  Parser(const Buffer& buffer, int fd) : buffer_(buffer), fd_(fd) {}

  absl::StatusOr<File> Run() {
    HURRAY_RETURN_IF_ERROR(ReadHeader());
    HURRAY_RETURN_IF_ERROR(ReadTrailer());
    HURRAY_RETURN_IF_ERROR(ReadIndex());
    file_.records_.reserve(entries_.size());
    while (next_ < entries_.size()) {
      HURRAY_RETURN_IF_ERROR(
          internal::ReadTree([this] { return Next(); }, file_.records_));
    }
    if (metadata_.length != 0) {
      HURRAY_RETURN_IF_ERROR(Claim(metadata_));
      WireReader in = ReaderOf(metadata_, "the metadata");
      file_.metadata_ = internal::ReadMetadata(in);
      HURRAY_RETURN_IF_ERROR(Finish(in));
    }
    HURRAY_RETURN_IF_ERROR(Claim(index_));
    HURRAY_RETURN_IF_ERROR(Claim({trailer_, kTrailerBytes}));
    file_.SortNames();
    return std::move(file_);
  }

 private:
  struct Range {
    uint64_t offset = 0;
    uint64_t length = 0;
  };
  struct Entry : IndexEntry {
    size_t position = 0;
    uint64_t fields = 0;  // The offset of its descriptor_offset field.
  };

  // A newer minor version may use bytes that 1.0 leaves empty.
  bool strict() const { return file_.header_.version_minor == 0; }
  bool Has(uint32_t flag) const { return (file_.header_.flags & flag) != 0; }

  // The result lasts until the next call. Small reads go around the mapping,
  // where each costs a page fault, and in a large file a page table too.
  std::string_view Read(Range range) {
    constexpr size_t kSmall = 64 << 10;
    const std::string_view mapped =
        buffer_.chars().substr(range.offset, range.length);
    if (fd_ < 0 || mapped.empty() || mapped.size() > kSmall) return mapped;
    scratch_.resize(mapped.size());
    const ssize_t got =
        pread(fd_, scratch_.data(), mapped.size(), range.offset);
    return got == std::ssize(mapped) ? scratch_ : mapped;
  }

  WireReader ReaderOf(Range range, const char* what) {
    return {Read(range), range.offset, what};
  }

  void Reserved(WireReader& in, size_t count) const {
    return strict() ? in.Reserved(count) : in.Skip("reserved", count);
  }

  absl::Status Finish(const WireReader& in) const {
    if (!in.ok() || in.remaining() == 0 || !strict()) return in.status();
    return Malformed("section", in.offset(),
                     Cat(in.remaining(), " bytes follow the last entry"));
  }

  // Moves past the padding before `range`, and past the range itself.
  absl::Status Claim(Range range) {
    const std::string_view gap = Read({claimed_, range.offset - claimed_});
    const bool zeros =
        gap.empty() || (gap[0] == 0 && gap.starts_with(gap.substr(1)));
    if (!zeros && strict()) {
      return Malformed("padding", claimed_ + gap.find_first_not_of('\0'),
                       "must be zero");
    }
    claimed_ = range.offset + range.length;
    return absl::OkStatus();
  }

  static bool Fits(Range range, uint64_t begin, uint64_t end) {
    return range.offset >= begin && range.offset <= end &&
           range.length <= end - range.offset;
  }

  absl::Status ReadHeader() {
    FileHeader& header = file_.header_;
    WireReader in = ReaderOf({0, kFileHeaderBytes}, "the file");
    in.Require(in.Bytes("magic", kFileMagic.size()) == kFileMagic,
               "a Hurray file starts with HRRYFILE");
    in.Require(in.Get<uint8_t>("container_version_major") == 1,
               "only major version 1 is supported");
    in.Value("container_version_minor", header.version_minor);
    Reserved(in, 2);
    in.Value("file_flags", header.flags);
    in.Require(header.flags < 2 * internal::kHasIndexCrc,
               "a reserved bit is set");
    in.Value("data_buffer_alignment", header.data_alignment);
    in.Require(internal::IsDataAlignment(header.data_alignment),
               internal::kDataAlignmentRule);
    in.Value("first_descriptor_offset", first_descriptor_);
    in.Require(first_descriptor_ >= kFileHeaderBytes &&
                   first_descriptor_ % kSectionAlignment == 0,
               "must be a multiple of 8, from 64 up");
    in.Skip("tensor_count_hint", 8);
    Reserved(in, 28);
    return in.status();
  }

  absl::Status ReadTrailer() {
    if (buffer_.size < kFileHeaderBytes + kTrailerBytes ||
        Read({buffer_.size - 4, 4}) != internal::kTrailerMagic) {
      return Malformed(
          "trailer_magic", buffer_.size - 4,
          "a Hurray file ends with HRRY; this one may be cut short");
    }
    trailer_ = buffer_.size - kTrailerBytes;
    const std::string trailer(Read({trailer_, kTrailerBytes}));
    WireReader in(trailer, trailer_, "the file");
    in.Value("index_offset", index_.offset);
    in.Require(index_.offset % kSectionAlignment == 0 &&
                   Fits(index_, first_descriptor_, trailer_),
               "must be a multiple of 8 between the tensors and the trailer");
    in.Value("index_length", index_.length);
    in.Require(Fits(index_, 0, trailer_), "runs into the trailer");
    // The flag may be missing, as some writers leave it out.
    in.Value("kv_offset", metadata_.offset);
    const bool has_metadata =
        metadata_.offset != 0 || Has(internal::kHasMetadata);
    in.Require(
        !has_metadata || (metadata_.offset % kSectionAlignment == 0 &&
                          Fits(metadata_, first_descriptor_, index_.offset)),
        "must be a multiple of 8 between the tensors and the index");
    metadata_.length = in.Get<uint32_t>("kv_length");
    in.Require(has_metadata == (metadata_.length != 0),
               "must be zero exactly when there is no metadata");
    in.Require(Fits(metadata_, 0, index_.offset), "runs into the index");
    tensors_end_ = has_metadata ? metadata_.offset : index_.offset;
    const auto crc = in.Get<uint32_t>("index_crc32c");
    if (!Has(internal::kHasIndexCrc)) {
      in.Require(crc == 0, "must be zero without the flag HAS_INDEX_CRC32C");
    } else if (in.ok()) {
      in.Require(crc == internal::Crc32c(Read(index_)),
                 "does not match, so the index is damaged");
    }
    Reserved(in, 4);
    return in.status();
  }

  absl::Status ReadIndex() {
    WireReader in = ReaderOf(index_, "the index");
    const auto count = in.Get<uint64_t>("index_entry_count");
    in.Require(count <= in.remaining(), "more than the index can hold");
    std::set<std::string_view> names;
    while (in.ok() && entries_.size() < count) {
      in.Scope("index", entries_.size());
      const std::string_view name = internal::ReadName(in, "name");
      if (!names.insert(name).second) in.Fail(Quote(name) + " appears twice");
      in.Require(!Has(internal::kSortedIndex) || name == *names.rbegin(),
                 "is out of order in a sorted index");
      Entry entry{{std::string(name)}, entries_.size(), in.offset()};
      in.Value("descriptor_offset", entry.descriptor_offset);
      in.Value("descriptor_length", entry.descriptor_length);
      in.Value("data_offset", entry.data_offset);
      in.Value("data_length", entry.data_length);
      in.Require(in.Get<uint32_t>("flags") == 0, "must be zero");
      entries_.push_back(std::move(entry));
    }
    std::sort(entries_.begin(), entries_.end(),
              [](const Entry& a, const Entry& b) {
                return a.descriptor_offset < b.descriptor_offset;
              });
    return Finish(in);
  }

  static absl::Status Blame(const Entry& entry, const char* field,
                            uint64_t within, std::string_view cause) {
    return Malformed(internal::FieldName("index", entry.position, field),
                     entry.fields + within, cause);
  }

  absl::StatusOr<std::optional<Unbound>> Next() {
    if (next_ == entries_.size()) return std::nullopt;
    const Entry& entry = entries_[next_];
    absl::StatusOr<Unbound> tensor = ReadDescriptor(entry);
    const absl::Status status =
        tensor.ok() ? ReadBuffers(entry, *tensor) : tensor.status();
    if (!status.ok())
      return internal::Within("tensor " + Quote(entry.name), status);
    tensor->placement.name = entry.name;
    ++next_;
    return *std::move(tensor);
  }

  absl::StatusOr<Unbound> ReadDescriptor(const Entry& entry) {
    const Range range{entry.descriptor_offset, entry.descriptor_length};
    if (range.offset % kSectionAlignment != 0 ||
        !Fits(range, claimed_, tensors_end_) ||
        (next_ == 0 && range.offset != first_descriptor_)) {
      return Blame(entry, "descriptor_offset", 0,
                   "is misaligned, or is not where a descriptor can be");
    }
    HURRAY_RETURN_IF_ERROR(Claim(range));
    HURRAY_TRY(length,
               internal::DescriptorLength(
                   Read({range.offset, internal::kPrefixBytes}), range.offset));
    if (length != range.length) {
      return Blame(
          entry, "descriptor_length", 8,
          Cat("is ", range.length, ", but the descriptor says ", length));
    }
    return internal::DecodeAt(Read(range), range.offset);
  }

  absl::Status ReadBuffers(const Entry& entry, Unbound& tensor) {
    const uint64_t alignment = file_.header_.data_alignment;
    uint64_t offset = entry.data_offset;
    uint64_t end = offset;
    for (const BufferHandle& handle : tensor.descriptor.buffers) {
      if (offset % alignment != 0 ||
          !Fits({offset, handle.byte_size}, claimed_, tensors_end_)) {
        return Blame(entry, "data_offset", 12,
                     Cat("puts buffer ", tensor.buffers.size(), " of ",
                         handle.byte_size, " bytes at ", offset,
                         ", which is misaligned or outside the tensor's room"));
      }
      HURRAY_RETURN_IF_ERROR(Claim({offset, handle.byte_size}));
      tensor.buffers.push_back(buffer_.Part(offset, handle.byte_size));
      tensor.placement.buffer_offsets.push_back(offset);
      if (handle.byte_size != 0) end = claimed_;
      offset = AlignUp(claimed_, alignment);
    }
    // Writers differ on whether the length covers the padding at the end.
    if (entry.data_length >= end - entry.data_offset &&
        entry.data_length <= offset - entry.data_offset) {
      return absl::OkStatus();
    }
    return Blame(entry, "data_length", 20,
                 Cat("is ", entry.data_length, ", but the buffers span ",
                     end - entry.data_offset));
  }

  const Buffer& buffer_;
  int fd_;
  std::string scratch_;
  File file_;
  uint64_t first_descriptor_ = 0;
  uint64_t tensors_end_ = 0;
  Range metadata_;
  Range index_;
  uint64_t trailer_ = 0;
  std::vector<Entry> entries_;  // In write order.
  size_t next_ = 0;
  uint64_t claimed_ = kFileHeaderBytes;
};

absl::StatusOr<File> File::Parse(const Buffer& bytes) {
  return Parser(bytes, -1).Run();
}

absl::StatusOr<File> File::Open(const std::string& path) {
  internal::FileDescriptor opened;
  HURRAY_TRY(bytes, internal::OpenAndMap(path, opened));
  absl::StatusOr<File> file = Parser(bytes, opened.get()).Run();
  if (!file.ok()) return internal::Within(Quote(path), file.status());
  return file;
}

}  // namespace hurray
