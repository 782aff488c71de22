// A subcommand of `kvferry`, as plain data. Only main.cc knows the option
// parser, which is slow to compile. To add a subcommand, write a file in this
// folder that defines a Subcommand.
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
  // What a shell offers as the value. It offers files too where `files` is set,
  // or where the help calls the value FILE or PATH. Neither limits the value.
  std::vector<std::string> choices;
  bool files = false;
};

struct Command {
  std::string name;
  std::string summary;  // One line. Empty hides the command from the help.
  std::string footer;   // Examples, shown after the options.
  std::vector<Option> options;
  // Owns the options' targets, and gives the exit status. An error is printed:
  // kInvalidArgument and kNotFound exit with kBadInput, others with kFailure.
  std::function<absl::StatusOr<int>()> run;

  // Sets what a shell offers for the option of that name.
  void Suggest(const std::string& option_name,
               const std::vector<std::string>& choices, bool files = false) {
    for (Option& option : options) {
      if (option.name != option_name) continue;
      option.choices = choices;
      option.files = files;
    }
  }
};

// Defining one of these, outside any function, adds its command to the program.
class Subcommand {
 public:
  using Make = Command (*)();

  explicit Subcommand(Make make) noexcept { All().push_back(make); }

  static std::vector<Make>& All() {
    static std::vector<Make> all;
    return all;
  }
};

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_COMMAND_H_
