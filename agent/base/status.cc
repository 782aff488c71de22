#include "agent/base/status.h"

#include <cerrno>
#include <system_error>

namespace kvferry {
namespace {

// The length of the printable UTF-8 character that starts `text`, or 0.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t point = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (text[i] & 0x3f);
  }
  const char32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const bool surrogate = point >= 0xd800 && point < 0xe000;
  const bool line_break = point == 0x2028 || point == 0x2029;
  return point < least || point > 0x10ffff || surrogate || line_break ? 0
                                                                      : length;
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
