// What the reader and the writer of files share.
#ifndef HURRAY_SRC_FILE_FORMAT_H_
#define HURRAY_SRC_FILE_FORMAT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "hurray/metadata.h"
#include "src/wire.h"

namespace hurray::internal {

inline constexpr uint64_t kFileHeaderBytes = 64;
inline constexpr uint64_t kTrailerBytes = 40;
inline constexpr std::string_view kTrailerMagic = "HRRY";
// Of descriptors, the metadata and the index.
inline constexpr uint64_t kSectionAlignment = 8;

inline constexpr uint32_t kHasMetadata = 1;
inline constexpr uint32_t kSortedIndex = 2;
inline constexpr uint32_t kHasIndexCrc = 4;

struct IndexEntry {
  std::string name;
  uint64_t descriptor_offset = 0;
  uint32_t descriptor_length = 0;
  uint64_t data_offset = 0;
  uint64_t data_length = 0;
};

constexpr uint64_t AlignUp(uint64_t offset, uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

bool IsDataAlignment(uint32_t alignment);
inline constexpr char kDataAlignmentRule[] =
    "must be a power of two from 4096 to 2097152";

uint32_t Crc32c(std::string_view bytes);

// Tensors' names and metadata's keys have one form.
absl::Status CheckName(const char* what, std::string_view name);
void AppendName(std::string& out, std::string_view name);
std::string_view ReadName(WireReader& in, const char* field);

absl::StatusOr<std::string> EncodeMetadata(const Metadata& metadata);
// Leaves any error in the reader.
Metadata ReadMetadata(WireReader& in);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_FILE_FORMAT_H_
