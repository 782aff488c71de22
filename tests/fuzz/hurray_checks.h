// What must hold for anything that a Hurray reader accepts.
#ifndef KVFERRY_TESTS_FUZZ_HURRAY_CHECKS_H_
#define KVFERRY_TESTS_FUZZ_HURRAY_CHECKS_H_

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "hurray/dense.h"
#include "hurray/stream.h"

namespace hurray::fuzz {

inline void Require(bool condition, const char* claim) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", claim);
  std::abort();
}

inline void CheckRefusal(const absl::Status& status) {
  Require(absl::IsInvalidArgument(status) &&
              status.message().find(" at offset ") != std::string_view::npos,
          "a refusal names the field and the offset");
}

// Reads every element. Each buffer should be an allocation of its own, so that
// the sanitizer sees any address outside it.
inline void ReadElements(const Tensor& tensor) {
  const DenseOptions options{.max_elements = 1024};
  ComputeStatistics(tensor, options).IgnoreError();
  StoredElements(tensor, options).IgnoreError();
  Dims last = tensor.shape();
  for (uint64_t& size : last) --size;
  const auto offset = ElementOffset(tensor, last);
  if (!offset.ok() || !*offset) return;
  const int64_t byte = tensor.descriptor().byte_offset +
                       (**offset * BitWidth(tensor.descriptor()) >> 3);
  Require(byte >= 0 && byte < tensor.buffers()[0].size,
          "the last element lies in the buffer");
}

inline std::string StreamOf(const Tensor& tensor) {
  std::string bytes;
  const absl::Status status =
      WriteToStream(tensor, [&](std::string_view piece) {
        bytes += piece;
        return absl::OkStatus();
      });
  Require(status.ok(), "what was read can be written");
  return bytes;
}

// This kind of reader gives each buffer its own allocation.
inline StreamReader ReaderOf(std::string_view bytes) {
  return StreamReader([bytes](absl::Span<std::byte> out) mutable {
    const size_t count =
        bytes.copy(reinterpret_cast<char*>(out.data()), out.size());
    bytes.remove_prefix(count);
    return count;
  });
}

inline void CheckAccepted(const Tensor& tensor) {
  const std::string bytes = StreamOf(tensor);
  const auto again = ReaderOf(bytes).ReadAll();
  Require(again.ok() && StreamOf(again->front().tensor) == bytes,
          "what was written reads back the same");
  for (const Record& record : *again) ReadElements(record.tensor);
}

}  // namespace hurray::fuzz

#endif  // KVFERRY_TESTS_FUZZ_HURRAY_CHECKS_H_
