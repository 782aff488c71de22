// The input is a descriptor. Any bytes after it fill its buffers.
#include <utility>
#include <vector>

#include "tests/fuzz/hurray_checks.h"

using hurray::fuzz::Require;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input = hurray::fuzz::Chars(data, size);
  size_t used = 0;
  const auto descriptor = hurray::Decode(input, &used);
  if (!descriptor.ok()) {
    hurray::fuzz::CheckRefusal(descriptor.status());
    return 0;
  }
  const auto bytes = hurray::Encode(*descriptor);
  Require(bytes.ok() && hurray::Decode(*bytes).ok(), "it encodes again");
  const bool newer = input[5] != 0;
  const auto& quantization = descriptor->quantization;
  Require(newer || (quantization && quantization->padding != 0) ||
              *bytes == input.substr(0, used),
          "it encodes to the same bytes");

  input.remove_prefix(used);
  std::vector<hurray::Buffer> buffers;
  for (const hurray::BufferHandle& handle : descriptor->buffers) {
    if (handle.byte_size > (64 << 10)) return 0;
    const hurray::Buffer buffer = *hurray::Allocate(handle.byte_size);
    input.remove_prefix(
        input.copy(reinterpret_cast<char*>(buffer.data), buffer.size));
    buffers.push_back(buffer);
  }
  // With no CheckData first, as reading must be safe without it.
  const auto tensor = hurray::Tensor::Create(*descriptor, std::move(buffers));
  if (tensor.ok()) hurray::fuzz::ReadElements(*tensor);
  return 0;
}
