// Little-endian fields, read from and written to bytes of any alignment.
#ifndef HURRAY_SRC_WIRE_H_
#define HURRAY_SRC_WIRE_H_

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace hurray::internal {

static_assert(
    std::endian::native == std::endian::little,
    "libhurray maps tensors in place, so it needs a little-endian host");

template <typename T>
T Load(const void* array, uint64_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(T),
              sizeof(T));
  return value;
}

// The start of a descriptor: its magic, its version and its length.
inline constexpr size_t kPrefixBytes = 10;
absl::StatusOr<uint32_t> DescriptorLength(std::string_view bytes,
                                          uint64_t origin);
inline uint8_t MinorVersion(std::string_view bytes) { return bytes[5]; }

// "buffers[1].alignment". An empty scope or a negative index is left out.
std::string FieldName(const char* scope, int64_t index, const char* name);

// Keeps its first error, after which every read leaves its target alone.
class WireReader {
 public:
  static constexpr bool kReads = true;

  // `origin` is the offset of `bytes` in the input, and `what` names them.
  WireReader(std::string_view bytes, uint64_t origin, const char* what)
      : bytes_(bytes), origin_(origin), what_(what) {}

  std::string_view Bytes(const char* name, uint64_t count) {
    if (!ok()) return {};
    name_ = name;
    start_ = position_;
    if (count > remaining()) [[unlikely]] {
      FailShort(count);
      return {};
    }
    position_ += count;
    return {bytes_.data() + start_, count};
  }

  template <typename T>
  void Value(const char* name, T& value) {
    const std::string_view bytes = Bytes(name, sizeof(T));
    if (!bytes.empty()) value = Load<T>(bytes.data());
  }

  template <typename T>
  T Get(const char* name) {
    T value{};
    Value(name, value);
    return value;
  }

  template <typename Vector>
  void Array(const char* name, Vector& values, uint32_t count) {
    const std::string_view bytes = Bytes(name, count * sizeof(values[0]));
    if (bytes.empty()) return;
    values.resize(count);
    std::memcpy(values.data(), bytes.data(), bytes.size());
  }

  void Reserved(size_t count) {
    char any = 0;
    for (char byte : Bytes("reserved", count)) any |= byte;
    Require(any == 0, "must be zero");
  }

  void Skip(const char* name, uint64_t count) { Bytes(name, count); }

  void Scope(const char* scope, int64_t index) {
    scope_ = scope;
    index_ = index;
  }

  bool Require(bool condition, const char* cause) {
    if (!condition) [[unlikely]]
      Fail(cause);
    return ok();
  }

  // Blames the last field read, unless there is an error already.
  void Fail(std::string_view cause);

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  uint64_t offset() const { return origin_ + position_; }
  size_t remaining() const { return bytes_.size() - position_; }

 private:
  void FailShort(uint64_t count);

  std::string_view bytes_;
  uint64_t origin_;
  const char* what_;
  size_t position_ = 0;
  size_t start_ = 0;
  const char* scope_ = "";
  int64_t index_ = -1;
  const char* name_ = "";
  absl::Status status_;
};

template <typename T>
void Append(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace hurray::internal

#endif  // HURRAY_SRC_WIRE_H_
