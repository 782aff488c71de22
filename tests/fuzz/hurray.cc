// The inputs are Hurray's three encodings: a descriptor, a stream and a file.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "hurray/file.h"
#include "tests/fuzz/hurray_checks.h"
#include "tests/fuzz/targets.h"
#include "tests/libhurray/samples.h"

namespace hurray::fuzz {
namespace {

// Any bytes after the descriptor fill its buffers.
bool RunDescriptor(std::string_view input) {
  size_t used = 0;
  const auto descriptor = Decode(input, &used);
  if (!descriptor.ok()) {
    CheckRefusal(descriptor.status());
    return false;
  }
  const auto bytes = Encode(*descriptor);
  Require(bytes.ok() && Decode(*bytes).ok(), "it encodes again");
  const bool newer = input[5] != 0;
  const auto& quantization = descriptor->quantization;
  Require(newer || (quantization && quantization->padding != 0) ||
              *bytes == input.substr(0, used),
          "it encodes to the same bytes");

  input.remove_prefix(used);
  std::vector<Buffer> buffers;
  for (const BufferHandle& handle : descriptor->buffers) {
    if (handle.byte_size > (64 << 10)) return true;
    const Buffer buffer = *Allocate(handle.byte_size);
    input.remove_prefix(
        input.copy(reinterpret_cast<char*>(buffer.data), buffer.size));
    buffers.push_back(buffer);
  }
  // With no CheckData first, as reading must be safe without it.
  const auto tensor = Tensor::Create(*descriptor, std::move(buffers));
  if (tensor.ok()) ReadElements(*tensor);
  return true;
}

bool RunStream(std::string_view input) {
  const auto in_place = StreamReader(*CopyOf(input)).ReadAll();
  const auto pulled = ReaderOf(input).ReadAll();
  Require(in_place.status() == pulled.status(), "the two readers agree");
  if (!in_place.ok()) {
    CheckRefusal(in_place.status());
    return false;
  }
  for (const auto& [placement, tensor] : *in_place) {
    if (placement.depth == 0) CheckAccepted(tensor);
  }
  return true;
}

bool ReadFile(const Buffer& bytes) {
  const auto file = File::Parse(bytes);
  if (!file.ok()) {
    CheckRefusal(file.status());
    return false;
  }
  for (const Record& record : file->records()) {
    const auto tensor = file->Get(record.placement.name);
    if (tensor.ok()) {
      CheckAccepted(*tensor);
    } else {
      CheckRefusal(tensor.status());
    }
  }
  return true;
}

bool RunFile(std::string_view input) {
  const Buffer bytes = *CopyOf(input);
  const bool accepted = ReadFile(bytes);
  // The checksum stops nearly every change to the index, so also go without.
  constexpr size_t kFlags = 12;
  constexpr std::byte kHasCrc{4};
  if (input.size() >= 64 && (bytes.data[kFlags] & kHasCrc) == kHasCrc) {
    bytes.data[kFlags] &= ~kHasCrc;
    std::memset(bytes.data + input.size() - 12, 0, 4);
    ReadFile(bytes);
  }
  return accepted;
}

std::vector<std::string> StreamSeeds() {
  std::vector<std::string> seeds;
  for (const NamedTensor& sample : Samples()) {
    seeds.push_back(StreamOf(sample.tensor));
  }
  return seeds;
}

std::vector<std::string> FileSeeds() {
  std::vector<std::string> seeds;
  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     absl::StrCat("kvferry-seed-", getpid());
  for (const NamedTensor& sample : Samples()) {
    Require(Save(path, {sample}, SampleMetadata(), {.durable = false}).ok(),
            "a sample can be saved");
    std::ifstream file(path);
    seeds.emplace_back(std::istreambuf_iterator<char>(file),
                       std::istreambuf_iterator<char>());
  }
  std::filesystem::remove(path);
  return seeds;
}

}  // namespace
}  // namespace hurray::fuzz

namespace kvferry::fuzz {

const Target kHurrayDescriptor = {"hurray_descriptor",
                                  hurray::fuzz::RunDescriptor,
                                  hurray::fuzz::StreamSeeds};
const Target kHurrayStream = {"hurray_stream", hurray::fuzz::RunStream,
                              hurray::fuzz::StreamSeeds};
const Target kHurrayFile = {"hurray_file", hurray::fuzz::RunFile,
                            hurray::fuzz::FileSeeds};

}  // namespace kvferry::fuzz
