// Names and numbers as people type them.
#ifndef KVFERRY_AGENT_BASE_WORDS_H_
#define KVFERRY_AGENT_BASE_WORDS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kvferry {

// Two spellings of a name fold alike: letter case, spaces and "-_." are gone.
std::string Fold(const std::string& name);

// Users' text in double quotes, escaped and cut short.
std::string Quoted(std::string_view text);

// The name that `word` may be a slip for, or null.
const std::string* Nearest(const std::string& word,
                           const std::vector<std::string>& names);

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

std::string FormatCount(int64_t count);  // "81,920"

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_WORDS_H_
