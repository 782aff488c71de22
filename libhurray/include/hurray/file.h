// .hrry files: named tensors and metadata, read by memory map.
#ifndef HURRAY_FILE_H_
#define HURRAY_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hurray/metadata.h"
#include "hurray/record.h"

namespace hurray {

inline constexpr std::string_view kFileMagic = "HRRYFILE";

struct FileHeader {
  uint8_t version_minor = 0;
  uint32_t flags = 0;
  uint32_t data_alignment = 0;
};

// Tensors view the file's bytes and may outlive the File. Thread-safe.
class File {
 public:
  // Checks the container, the descriptors and the composites. It reads no
  // tensor's data, so the time does not depend on their size.
  static absl::StatusOr<File> Open(const std::string& path);
  static absl::StatusOr<File> Parse(const Buffer& bytes);

  const FileHeader& header() const { return header_; }
  const Metadata& metadata() const { return metadata_; }

  // Every tensor, heads and members too. CheckData has not run on these.
  absl::Span<const Record> records() const { return records_; }

  // The named tensor, once it and its members pass CheckData, or kNotFound.
  absl::StatusOr<Tensor> Get(std::string_view name) const;

  // Runs CheckData on every tensor.
  absl::Status Verify() const;

 private:
  class Parser;
  File() = default;
  void SortNames();

  FileHeader header_;
  Metadata metadata_;
  std::vector<Record> records_;
  std::vector<size_t> by_name_;
};

struct WriteOptions {
  // Of every buffer: a power of two from 4 KiB to 2 MiB.
  uint32_t data_alignment = 4096;
  bool sorted_index = false;
  // Whether Commit waits for the disk. Without that, a crash of the machine can
  // lose both the old file and the new one.
  bool durable = true;
  // Of a new file, less the umask. One that replaces another gets that one's
  // owner, group, mode and ACL, and is refused if that one may not be written.
  uint32_t mode = 0666;
};

// Writes a file that appears whole at Commit, or not at all. Until then, and
// after a failed write, an older file at the path stays as it was. The new file
// takes over its permissions, and a symbolic link is followed.
class FileWriter {
 public:
  static absl::StatusOr<FileWriter> Create(const std::string& path,
                                           const WriteOptions& options = {});
  FileWriter(FileWriter&&) noexcept;
  FileWriter& operator=(FileWriter&&) noexcept;
  ~FileWriter();

  // Writes Compact() of the tensor now. The members of a composite, in write
  // order, are named by `member_names`, or else "NAME.0", "NAME.1" and so on.
  // A refused name or tensor leaves the writer usable.
  absl::Status Add(std::string_view name, const Tensor& tensor,
                   absl::Span<const std::string> member_names = {});

  absl::Status Commit(const Metadata& metadata = {});

 private:
  class Impl;
  explicit FileWriter(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

absl::Status Save(const std::string& path,
                  absl::Span<const NamedTensor> tensors,
                  const Metadata& metadata = {},
                  const WriteOptions& options = {});

// The verified tensors in write order. Members come inside their composites.
absl::StatusOr<std::vector<NamedTensor>> Load(const std::string& path);

}  // namespace hurray

#endif  // HURRAY_FILE_H_
