// Names and numbers as people type and read them.
#ifndef KVFERRY_BENCH_TEXT_H_
#define KVFERRY_BENCH_TEXT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kvferry::bench {

// Two spellings of a name fold alike: letter case, spaces and "-_." are gone.
std::string Fold(const std::string& name);

// Users' text in double quotes, escaped and cut short.
std::string Quoted(const std::string& text);

// The error for a word that is none of `names`. It suggests the nearest, or
// else lists them, or says `otherwise` where that is given.
absl::Status UnknownName(const std::string& kind, const std::string& word,
                         const std::vector<std::string>& names,
                         const std::string& otherwise = "");

// The index of the name that folds like `word`, or UnknownName.
absl::StatusOr<size_t> Choose(const std::string& kind, const std::string& word,
                              const std::vector<std::string>& names);

// A whole number such as "4096", "4,096" or "4k", or a size such as "4 KiB".
// K, M and G are powers of 1,024.
absl::StatusOr<int64_t> ParseNumber(const std::string& what,
                                    const std::string& text, int64_t least,
                                    int64_t most);

std::string FormatCount(int64_t count);     // "81,920"
std::string FormatBytes(int64_t bytes);     // "2.5 GiB"
std::string FormatSeconds(double seconds);  // "12.3 ms"

// Lines up the cells in columns. The first row is the heading. Columns whose
// cells start with a digit are set to the right.
std::string Tabulate(const std::vector<std::vector<std::string>>& rows);

// Breaks `text` at spaces to fit 80 columns, for a first line that starts in
// column `indent`. Later lines are indented to match.
std::string Wrap(const std::string& text, size_t indent);

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_TEXT_H_
