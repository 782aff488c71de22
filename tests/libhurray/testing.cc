#include "tests/libhurray/testing.h"

#include <cstring>
#include <fstream>
#include <iterator>

namespace hurray {

Reals ValuesOf(const absl::StatusOr<Tensor>& tensor,
               const DenseOptions& options) {
  Reals values;
  const auto append = [&]<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, Complex>) {
      values.insert(values.end(), {value.real, value.imag});
    } else {
      values.push_back(value);
    }
  };
  const auto visit = [&](const Scalar& value) { std::visit(append, value); };
  EXPECT_EQ(
      tensor.ok() ? ForEachValue(*tensor, visit, options) : tensor.status(),
      absl::OkStatus());
  return values;
}

std::string StreamOf(const Tensor& tensor) {
  std::string bytes;
  const auto append = [&](std::string_view piece) {
    bytes += piece;
    return absl::OkStatus();
  };
  EXPECT_EQ(WriteToStream(tensor, append), absl::OkStatus());
  return bytes;
}

absl::StatusOr<std::vector<Record>> ReadStream(std::string_view bytes) {
  return StreamReader(CopyOf(bytes).value()).ReadAll();
}

std::string ReadBytes(const std::string& path) {
  std::ifstream in(path, std::ios::binary);
  EXPECT_TRUE(in.is_open()) << path;
  return {std::istreambuf_iterator<char>(in), {}};
}

uint32_t ReferenceCrc32c(std::string_view bytes) {
  uint32_t crc = UINT32_MAX;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    const bool feedback = ((crc ^ bytes[bit / 8] >> bit % 8) & 1) != 0;
    crc = feedback ? crc >> 1 ^ 0x82F63B78 : crc >> 1;
  }
  return ~crc;
}

std::string Patched(std::string bytes, size_t offset, uint64_t value,
                    size_t width) {
  std::memcpy(&bytes.at(offset + width - 1) - (width - 1), &value, width);
  return bytes;
}

testing::AssertionResult Fails(const absl::Status& status,
                               std::string_view words) {
  if (!status.ok() && status.ToString().find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted \"" << words << "\", but got " << status;
}

}  // namespace hurray
