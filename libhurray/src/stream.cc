#include "hurray/stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "src/records.h"
#include "src/text.h"
#include "src/wire.h"

namespace hurray {

using internal::Unbound;

class StreamReader::Parser {
 public:
  explicit Parser(StreamReader& reader) : r_(reader) {}

  absl::StatusOr<std::optional<Unbound>> operator()() const {
    const uint64_t start = r_.offset_;
    std::string bytes;
    HURRAY_RETURN_IF_ERROR(Extend(bytes, internal::kPrefixBytes));
    if (bytes.empty()) return std::nullopt;
    // Waiting for the rest makes sense only if this much is a descriptor.
    HURRAY_TRY(length, internal::DescriptorLength(bytes, start));
    HURRAY_RETURN_IF_ERROR(Extend(bytes, length));
    HURRAY_TRY(tensor, internal::DecodeAt(bytes, start));
    for (const BufferHandle& handle : tensor.descriptor.buffers) {
      const uint64_t offset = r_.offset_;
      HURRAY_TRY(buffer, Take(handle.byte_size));
      if (buffer.size < handle.byte_size) {
        return internal::Malformed(
            internal::Indexed("buffers", tensor.buffers.size()), offset,
            internal::Cat("needs ", handle.byte_size,
                          " bytes, but the stream ends after ", buffer.size));
      }
      tensor.placement.buffer_offsets.push_back(offset);
      tensor.buffers.push_back(std::move(buffer));
    }
    return std::move(tensor);
  }

 private:
  // Reads on until `bytes` has this length, or the stream ends.
  absl::Status Extend(std::string& bytes, uint64_t length) const {
    if (!r_.source_) {
      HURRAY_TRY(rest, Take(length - bytes.size()));
      bytes.append(rest.chars());
      return absl::OkStatus();
    }
    std::array<std::byte, 1024> block;
    while (bytes.size() < length) {
      HURRAY_TRY(got,
                 r_.source_({block.data(),
                             std::min(block.size(), length - bytes.size())}));
      if (got == 0) break;
      bytes.append(reinterpret_cast<const char*>(block.data()), got);
      r_.offset_ += got;
    }
    return absl::OkStatus();
  }

  // The next `count` bytes, or fewer if the stream ends.
  absl::StatusOr<Buffer> Take(uint64_t count) const {
    HURRAY_TRY(taken,
               r_.source_
                   ? Pull(count)
                   : r_.bytes_.Part(r_.offset_,
                                    std::min<uint64_t>(
                                        count, r_.bytes_.size - r_.offset_)));
    r_.offset_ += taken.size;
    return taken;
  }

  absl::StatusOr<Buffer> Pull(uint64_t count) const {
    constexpr uint64_t kFirstSize = 1 << 20;
    constexpr uint64_t kGrowth = 8;
    Buffer buffer;
    size_t filled = 0;
    while (filled < count) {
      if (filled == buffer.size) {
        HURRAY_TRY(larger, Allocate(std::min(
                               count, std::max(kFirstSize, filled * kGrowth))));
        if (filled != 0) std::memcpy(larger.data, buffer.data, filled);
        buffer = std::move(larger);
      }
      HURRAY_TRY(got, r_.source_({buffer.data + filled, buffer.size - filled}));
      if (got == 0) break;
      filled += got;
    }
    return buffer.Part(0, filled);
  }

  StreamReader& r_;
};

StreamReader::StreamReader(Buffer bytes) : bytes_(std::move(bytes)) {}

StreamReader::StreamReader(Source source) : source_(std::move(source)) {}

absl::StatusOr<std::optional<Tensor>> StreamReader::Next(
    std::vector<Record>* records) {
  std::vector<Record> tree;
  if (status_.ok()) status_ = internal::ReadTree(Parser(*this), tree);
  if (status_.ok()) status_ = internal::CheckRecords(tree);
  if (!status_.ok()) return status_;
  if (tree.empty()) return std::nullopt;
  if (records != nullptr) {
    records->insert(records->end(), tree.begin(), tree.end());
  }
  return std::move(tree.front().tensor);
}

absl::StatusOr<std::vector<Record>> StreamReader::ReadAll() {
  std::vector<Record> records;
  while (true) {
    HURRAY_TRY(tensor, Next(&records));
    if (!tensor) return records;
  }
}

absl::Status WriteToStream(
    const Tensor& tensor,
    absl::FunctionRef<absl::Status(std::string_view)> sink) {
  HURRAY_TRY(parts, internal::Flatten(tensor));
  for (const internal::Encoded& part : parts) {
    HURRAY_RETURN_IF_ERROR(sink(part.descriptor));
    for (const Buffer& buffer : part.tensor.buffers()) {
      if (buffer.size != 0) HURRAY_RETURN_IF_ERROR(sink(buffer.chars()));
    }
  }
  return absl::OkStatus();
}

}  // namespace hurray
