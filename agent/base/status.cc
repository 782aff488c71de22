#include "agent/base/status.h"

#include <cerrno>
#include <system_error>
#include "utf8.h"

namespace kvferry {
namespace {

// The length of the printable UTF-8 character that starts `text`, or 0.
size_t PrintableLength(std::string_view text) {
  const std::string_view head = text.substr(0, 4);
  if (utf8::find_invalid(head.begin(), head.end()) == head.begin()) return 0;
  const char* end = head.begin();
  const char32_t point = utf8::unchecked::next(end);
  const bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
  const bool line_break = point == 0x2028 || point == 0x2029;
  return control || line_break ? 0 : end - head.begin();
}

}  // namespace

absl::Status Annotate(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), Cat(context, ": ", status.message()));
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& value) {
    annotated.SetPayload(key, value);
  });
  return annotated;
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    if (const size_t length = PrintableLength(text); length > 0) {
      out += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      absl::StrAppend(
          &out, "\\x",
          absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
      text.remove_prefix(1);
    }
  }
  return out;
}

std::string LastError() { return std::generic_category().message(errno); }

}  // namespace kvferry
