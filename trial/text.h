// Numbers, tables and paragraphs as people read them.
#ifndef KVFERRY_TRIAL_TEXT_H_
#define KVFERRY_TRIAL_TEXT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "agent/base/words.h"

namespace kvferry::trial {

using kvferry::Choose;
using kvferry::Fold;
using kvferry::FormatCount;
using kvferry::ParseNumber;
using kvferry::Quoted;
using kvferry::UnknownName;

std::string FormatBytes(int64_t bytes);     // "2.5 GiB"
std::string FormatSeconds(double seconds);  // "12.3 ms"

// Lines up the cells in columns. The first row is the heading. Columns whose
// cells start with a digit are set to the right.
std::string Tabulate(const std::vector<std::vector<std::string>>& rows);

// Breaks `text` at spaces to fit 80 columns, for a first line that starts in
// column `indent`. Later lines are indented to match.
std::string Wrap(const std::string& text, size_t indent);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_TEXT_H_
