// Shell completion. The shells' scripts hold no names: at each Tab they run
// `kvferry __complete WORD...`, which answers from the commands themselves.
#ifndef KVFERRY_CLI_COMPLETION_H_
#define KVFERRY_CLI_COMPLETION_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace kvferry::cli {

inline constexpr std::string_view kCompleteCommand = "__complete";

// `words` are those after "kvferry", up to the cursor. Gives what the last one
// could become, a line each: the whole word, a tab, and a description. The line
// ":files" asks the shell to add the names of files.
std::string Complete(const std::vector<Command>& commands,
                     std::span<const std::string> words);

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_COMPLETION_H_
