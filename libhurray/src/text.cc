#include "src/text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace hurray::internal {

std::string Canonical(std::string_view name) {
  std::string result =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(Piece(name)));
  std::replace(result.begin(), result.end(), '-', '_');
  return result;
}

std::string Quote(std::string_view text) {
  constexpr size_t kLimit = 120;
  return Cat("\"", absl::CHexEscape(Piece(text.substr(0, kLimit))),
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

}  // namespace hurray::internal
