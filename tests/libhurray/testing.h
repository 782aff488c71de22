// Helpers for libhurray's tests.
#ifndef KVFERRY_TESTS_LIBHURRAY_TESTING_H_
#define KVFERRY_TESTS_LIBHURRAY_TESTING_H_

#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "hurray/dense.h"
#include "hurray/stream.h"
#include "tests/libhurray/samples.h"

namespace hurray {

using Reals = std::vector<double>;

// A complex value gives two entries.
Reals ValuesOf(const absl::StatusOr<Tensor>& tensor,
               const DenseOptions& options = {});

std::string StreamOf(const Tensor& tensor);
absl::StatusOr<std::vector<Record>> ReadStream(std::string_view bytes);
std::string ReadBytes(const std::string& path);

// Bit by bit, sharing nothing with the library's.
uint32_t ReferenceCrc32c(std::string_view bytes);

// The bytes, with the low `width` bytes of `value` at `offset`.
std::string Patched(std::string bytes, size_t offset, uint64_t value,
                    size_t width = 1);

// Succeeds if the status is an error whose code or message holds `words`.
testing::AssertionResult Fails(const absl::Status& status,
                               std::string_view words);
template <typename T>
testing::AssertionResult Fails(const absl::StatusOr<T>& result,
                               std::string_view words) {
  return Fails(result.status(), words);
}

}  // namespace hurray

#endif  // KVFERRY_TESTS_LIBHURRAY_TESTING_H_
