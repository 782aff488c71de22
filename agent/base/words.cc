#include "agent/base/words.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"

namespace kvferry {
namespace {

// Insertions, deletions, changes and swaps of neighbours.
size_t Edits(const std::string& a, const std::string& b) {
  std::vector<size_t> older;
  std::vector<size_t> old;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older = old;
    old = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min(
          {old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// Drops the separators of "1,024" and "1_024". Others stay, and fail to parse.
std::string WithoutGrouping(std::string digits) {
  for (size_t tail = 4; digits.size() > tail; tail += 3) {
    const size_t at = digits.size() - tail;
    if (digits[at] != ',' && digits[at] != '_') break;
    digits.erase(at, 1);
  }
  return digits;
}

}  // namespace

std::string Fold(const std::string& name) {
  std::string folded = absl::AsciiStrToLower(name);
  std::erase_if(folded, [](char c) {
    return absl::ascii_isspace(c) || c == '-' || c == '_' || c == '.';
  });
  return folded;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kShown = 200;
  return absl::StrCat("\"", Printable(text.substr(0, kShown)),
                      text.size() > kShown ? "...\"" : "\"");
}

const std::string* Nearest(const std::string& word,
                           const std::vector<std::string>& names) {
  const std::string typed = Fold(word.substr(0, 100));
  const std::string* nearest = nullptr;
  const size_t most = typed.size() / 4 + 1;
  size_t least = most + 1;
  for (const std::string& name : names) {
    const std::string folded = Fold(name);
    size_t edits = Edits(typed, folded);
    if (typed.size() >= 3 && folded.starts_with(typed)) {
      edits = std::min(edits, most);
    }
    if (edits < least) {
      least = edits;
      nearest = &name;
    }
  }
  return nearest;
}

absl::Status UnknownName(const std::string& kind, const std::string& word,
                         const std::vector<std::string>& names,
                         const std::string& otherwise) {
  const std::string start = Cat("unknown ", kind, " ", Quoted(word), "; ");
  if (const std::string* nearest = Nearest(word, names)) {
    return Invalid(start, "did you mean ", Quoted(*nearest), "?");
  }
  if (!otherwise.empty()) return Invalid(start, otherwise);
  return Invalid(start, "choose from ", absl::StrJoin(names, ", "));
}

absl::StatusOr<size_t> Choose(const std::string& kind, const std::string& word,
                              const std::vector<std::string>& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (Fold(names[i]) == Fold(word)) return i;
  }
  return UnknownName(kind, word, names);
}

absl::StatusOr<int64_t> ParseNumber(const std::string& what,
                                    const std::string& text, int64_t least,
                                    int64_t most) {
  const size_t end = text.find_last_of("0123456789") + 1;
  const std::string unit = Fold(text.substr(end));
  double factor = unit.empty() || unit == "b" ? 1 : NAN;
  int shift = 0;
  for (const std::string prefix : {"k", "m", "g"}) {
    shift += 10;
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") {
      factor = 1 << shift;
    }
  }
  double number = 0;
  if (absl::SimpleAtod(WithoutGrouping(text.substr(0, end)), &number)) {
    number *= factor;
    if (number == std::floor(number) && number >= least && number <= most) {
      return static_cast<int64_t>(number);
    }
  }
  return Invalid(what, " is ", Quoted(text),
                 ", but must be a whole number from ", FormatCount(least),
                 " to ", FormatCount(most));
}

std::string FormatCount(int64_t count) {
  std::string text = Cat(count);
  for (int at = static_cast<int>(text.size()) - 3; at > (count < 0); at -= 3) {
    text.insert(at, ",");
  }
  return text;
}

}  // namespace kvferry
