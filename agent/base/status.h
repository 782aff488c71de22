// Short ways to make and pass on errors.
#ifndef KVFERRY_AGENT_BASE_STATUS_H_
#define KVFERRY_AGENT_BASE_STATUS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

#define KVFERRY_RETURN_IF_ERROR(expression)                               \
  do {                                                                    \
    if (absl::Status kvferry_status = (expression); !kvferry_status.ok()) \
      return kvferry_status;                                              \
  } while (false)

#define KVFERRY_JOIN_AGAIN(a, b) a##b
#define KVFERRY_JOIN(a, b) KVFERRY_JOIN_AGAIN(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define KVFERRY_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                          \
  if (!result.ok()) return result.status();            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define KVFERRY_ASSIGN_OR_RETURN(target, expression) \
  KVFERRY_ASSIGN_VIA(KVFERRY_JOIN(kvferry_result, __LINE__), target, expression)

namespace kvferry {

// Debian's Abseil has a string_view of its own, which takes no std one.
template <typename T>
const T& ForAbsl(const T& piece) {
  return piece;  // NOLINT(bugprone-return-const-ref-from-parameter)
}
inline absl::string_view ForAbsl(std::string_view text) {
  return {text.data(), text.size()};
}

template <typename... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(ForAbsl(pieces)...);
}

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Cat(pieces...));
}

template <typename... Pieces>
absl::Status Refused(const Pieces&... pieces) {
  return absl::FailedPreconditionError(Cat(pieces...));
}

template <typename... Pieces>
absl::Status Exhausted(const Pieces&... pieces) {
  return absl::ResourceExhaustedError(Cat(pieces...));
}

template <typename... Pieces>
absl::Status Unavailable(const Pieces&... pieces) {
  return absl::UnavailableError(Cat(pieces...));
}

// The same code, with "context: " before the message.
absl::Status Annotate(std::string_view context, const absl::Status& status);

// Valid UTF-8 on one line: control characters and stray bytes are escaped.
std::string Printable(std::string_view text);

// The system's words for errno.
std::string LastError();

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_STATUS_H_
