// Names and error messages.
#ifndef HURRAY_SRC_TEXT_H_
#define HURRAY_SRC_TEXT_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace hurray::internal {

// A name as people type it: trimmed, in lower case, with '_' for '-'.
std::string Canonical(std::string_view name);

// Untrusted text, escaped, shortened and in quotes.
std::string Quote(std::string_view text);

// "[2, ?, 4]".
std::string ShapeText(absl::Span<const uint64_t> shape);

// "shape[2]".
std::string Indexed(std::string_view name, uint64_t index);

// The one form that errors about bytes take.
absl::Status Malformed(std::string_view field, uint64_t offset,
                       std::string_view cause);

// The error with "CONTEXT: " before its message.
absl::Status Within(std::string_view context, const absl::Status& error);

// errno, after a failure to `action` the file.
absl::Status FileError(const char* action, std::string_view path);
absl::Status NotRegular(std::string_view path);
// The system would silently cut a path at a zero byte.
absl::Status CheckPath(std::string_view path);

bool IsUtf8(std::string_view text);

// Some builds of Abseil have a string_view of their own.
inline absl::string_view AbslView(std::string_view text) {
  return {text.data(), text.size()};
}

// Text or an integer. Joining these in one function keeps the many error
// messages out of the code around them.
struct Piece {
  explicit Piece(const char* words) : text(words) {}
  template <typename Text>
    requires requires(const Text& words) { words.data(); }
  explicit Piece(const Text& words) : text(words.data(), words.size()) {}
  template <std::integral T>
  explicit Piece(T value)
      : is_number(true), is_signed(std::is_signed_v<T>), number(value) {}

  std::string_view text;
  bool is_number = false;
  bool is_signed = false;
  uint64_t number = 0;
};

[[gnu::cold]] std::string Join(std::initializer_list<Piece> pieces);

template <typename... Args>
std::string Cat(const Args&... args) {
  return Join({Piece(args)...});
}

template <typename... Args>
absl::Status Invalid(const Args&... args) {
  return absl::InvalidArgumentError(Join({Piece(args)...}));
}

}  // namespace hurray::internal

#define HURRAY_RETURN_IF_ERROR(expression)                            \
  do {                                                                \
    if (absl::Status error = (expression); !error.ok()) return error; \
  } while (false)

// Declares `name` as the value of a StatusOr, or returns its error.
#define HURRAY_TRY(name, expression)              \
  auto name##_or = (expression);                  \
  if (!name##_or.ok()) return name##_or.status(); \
  auto& name = *name##_or /* NOLINT(bugprone-macro-parentheses) */

#endif  // HURRAY_SRC_TEXT_H_
