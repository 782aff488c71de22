// Streams: each descriptor followed by its buffers, with nothing between.
#ifndef HURRAY_STREAM_H_
#define HURRAY_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hurray/record.h"

namespace hurray {

class StreamReader {
 public:
  // Fills some of the span and returns how much, or zero at the end.
  using Source = std::function<absl::StatusOr<size_t>(absl::Span<std::byte>)>;

  // Tensors view `bytes` in place, so they are not aligned.
  explicit StreamReader(Buffer bytes);

  // Tensors get aligned memory of their own. It grows as the bytes arrive,
  // whatever size a descriptor claims, and nothing is read ahead.
  explicit StreamReader(Source source);

  // The next tensor with its members, fully checked, or nothing at the end.
  // Appends them all to `records` if given. An error is final.
  absl::StatusOr<std::optional<Tensor>> Next(
      std::vector<Record>* records = nullptr);

  // The records of all the remaining tensors.
  absl::StatusOr<std::vector<Record>> ReadAll();

 private:
  class Parser;

  Buffer bytes_;
  Source source_;
  uint64_t offset_ = 0;
  absl::Status status_;
};

// Hands the tensor's bytes, and its members', to `sink` piece by piece. A
// tensor that a reader would refuse is refused before the first piece.
absl::Status WriteToStream(
    const Tensor& tensor,
    absl::FunctionRef<absl::Status(std::string_view)> sink);

}  // namespace hurray

#endif  // HURRAY_STREAM_H_
