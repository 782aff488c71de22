// A subcommand of `kvferry`, as plain data. Only main.cc knows the option
// parser, which is slow to compile. To add a subcommand, write a file that
// defines its function, declare that below, and list it in main.cc.
#ifndef KVFERRY_CLI_COMMAND_H_
#define KVFERRY_CLI_COMMAND_H_

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace kvferry::cli {

// The program's exit statuses.
inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;
inline constexpr int kBadInput = 2;
inline constexpr int kRefusal = 3;

struct Option {
  std::string name;   // "--name", "-n,--name", or "NAME" for a positional.
  std::string value;  // What the help calls the value, such as "FILE".
  std::string help;
  // What it holds beforehand is the default. A bool is a flag. A list option
  // may be repeated, and takes values separated by commas.
  std::variant<bool*, int64_t*, double*, std::string*,
               std::vector<std::string>*>
      target;
  bool required = false;
  std::string implied;  // If not empty, the value where none follows.
};

struct Command {
  std::string name;
  std::string summary;  // One line. Empty hides the command from the help.
  std::string footer;   // Examples, shown after the options.
  std::vector<Option> options;
  // Owns the options' targets, and gives the exit status. An error is printed:
  // kInvalidArgument and kNotFound exit with kBadInput, others with kFailure.
  std::function<absl::StatusOr<int>()> run;
};

Command BenchCommand();
Command DemoCommand();
Command ExplainCommand();
Command InspectCommand();
Command PresetsCommand();
Command WorkerCommand();

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_COMMAND_H_
