#include "src/text.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "utf8.h"

namespace hurray::internal {

std::string Join(std::initializer_list<Piece> pieces) {
  std::string out;
  for (const Piece& piece : pieces) {
    if (!piece.is_number) {
      out += piece.text;
    } else if (piece.is_signed) {
      out += std::to_string(static_cast<int64_t>(piece.number));
    } else {
      out += std::to_string(piece.number);
    }
  }
  return out;
}

std::string Canonical(std::string_view name) {
  std::string result =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(AbslView(name)));
  std::replace(result.begin(), result.end(), '-', '_');
  return result;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLimit = 256;
  const absl::string_view shown = AbslView(text.substr(0, kLimit));
  return Cat("\"",
             IsUtf8({shown.data(), shown.size()})
                 ? absl::Utf8SafeCHexEscape(shown)
                 : absl::CHexEscape(shown),
             text.size() > kLimit ? "...\"" : "\"");
}

std::string ShapeText(absl::Span<const uint64_t> shape) {
  std::string text = "[";
  for (uint64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += size == UINT64_MAX ? "?" : std::to_string(size);
  }
  return text + "]";
}

std::string Indexed(std::string_view name, uint64_t index) {
  return Cat(name, "[", index, "]");
}

absl::Status Malformed(std::string_view field, uint64_t offset,
                       std::string_view cause) {
  return Invalid(field, " at offset ", offset, ": ", cause);
}

absl::Status Within(std::string_view context, const absl::Status& error) {
  if (error.ok()) return error;
  return {error.code(), Cat(context, ": ", error.message())};
}

absl::Status FileError(const char* action, std::string_view path) {
  const int number = errno;
  return absl::ErrnoToStatus(number, Cat("cannot ", action, " ", Quote(path)));
}

absl::Status NotRegular(std::string_view path) {
  return absl::FailedPreconditionError(
      Cat(Quote(path), " is not a regular file"));
}

absl::Status CheckPath(std::string_view path) {
  if (path.find('\0') == std::string_view::npos) return absl::OkStatus();
  return Invalid("the path ", Quote(path), " holds a zero byte");
}

bool IsUtf8(std::string_view text) {
  return utf8::is_valid(text.begin(), text.end());
}

}  // namespace hurray::internal
