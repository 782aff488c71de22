#include "trial/text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"

namespace kvferry::trial {
namespace {

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = bytes;
  size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return absl::StrFormat("%.*g %s", size < 999 ? 3 : 4, size, kUnits[unit]);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 0) return "-" + FormatSeconds(-seconds);
  constexpr std::array kUnits = {"s", "ms", "µs"};
  size_t unit = 0;
  for (; seconds < 1 && unit + 1 < kUnits.size(); ++unit) seconds *= 1000;
  const int decimals = seconds < 10 ? 2 : seconds < 100 ? 1 : 0;
  return absl::StrFormat("%.*f %s", decimals, seconds, kUnits[unit]);
}

std::string Tabulate(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  std::vector<bool> words(widths.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Width(row[i]));
      if (&row != rows.data() && !row[i].empty() &&
          !absl::ascii_isdigit(row[i][0])) {
        words[i] = true;
      }
    }
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - Width(row[i]), ' ');
      text += (words[i] ? row[i] + gap : gap + row[i]) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string Wrap(const std::string& text, size_t indent) {
  constexpr size_t kColumns = 80;
  std::string wrapped;
  size_t column = indent;
  const std::vector<std::string> words = absl::StrSplit(text, ' ');
  for (const std::string& word : words) {
    if (column > indent && column + 1 + Width(word) > kColumns) {
      wrapped += "\n" + std::string(indent, ' ');
      column = indent;
    } else if (column > indent) {
      wrapped += ' ';
      ++column;
    }
    wrapped += word;
    column += Width(word);
  }
  return wrapped;
}

}  // namespace kvferry::trial
