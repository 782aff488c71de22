// The `kvferry` command: parses the arguments and runs one subcommand.
#include <algorithm>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "agent/base/status.h"
#include "cli/command.h"
#include "cli/completion.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

std::vector<Command> Commands() {
  std::vector<Command> commands;
  for (const auto make : Subcommand::All()) commands.push_back(make());
  std::ranges::sort(commands, {}, &Command::name);
  return commands;
}

struct OptionAdder {
  CLI::Option* operator()(bool* flag) const {
    return app.add_flag(option.name, *flag, option.help);
  }
  CLI::Option* operator()(std::vector<std::string>* list) const {
    CLI::Option* added = app.add_option(option.name, *list, option.help);
    if (!added->get_positional()) {
      added->delimiter(',')->allow_extra_args(false);
    }
    return added->type_name(option.value);
  }
  template <typename T>
  CLI::Option* operator()(T* value) const {
    CLI::Option* added = app.add_option(option.name, *value, option.help);
    if (*value != T()) added->capture_default_str();
    if (!option.implied.empty()) {
      added->expected(0, 1)->default_str(option.implied);
    }
    return added->type_name(option.value);
  }

  CLI::App& app;
  const Option& option;
};

void Add(CLI::App& app, const Command& command) {
  CLI::App& added = *app.add_subcommand(command.name, command.summary);
  added.footer(command.footer)
      ->group(command.summary.empty() ? "" : "Commands");
  for (const Option& option : command.options) {
    std::visit(OptionAdder{added, option}, option.target)
        ->required(option.required);
  }
}

// The error for a word that `app` does not take.
absl::Status Unexpected(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  if (word.starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      if (option->nonpositional()) names.push_back(option->get_name());
    }
    return trial::UnknownName("option", word.substr(0, word.find('=')), names);
  }
  if (app.get_parent() != nullptr) {
    return Invalid("unexpected argument ", trial::Quoted(word),
                   "; see kvferry ", app.get_name(), " --help");
  }
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) names.push_back(command->get_name());
  }
  return trial::UnknownName("command", word, names);
}

// Last first, as CLI11 takes them. `help [COMMAND]` and `version` become flags.
std::vector<std::string> ForParser(int argc, char** argv) {
  std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && (words[0] == "help" || words[0] == "version")) {
    words.push_back("--" + words[0]);
    words.erase(words.begin());
  }
  std::ranges::reverse(words);
  return words;
}

// The value that an option implies is not its default, so it is left out.
class Help : public CLI::Formatter {
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_expected_min() == 0 && option->get_expected_max() == 1) {
      return " [" + option->get_type_name() + "]";
    }
    return Formatter::make_option_opts(option);
  }
};

absl::StatusOr<int> Run(int argc, char** argv) {
  const std::vector<Command> commands = Commands();
  // Half-typed words must not meet the parser.
  if (argc > 1 && argv[1] == kCompleteCommand) {
    std::cout << Complete(commands,
                          std::vector<std::string>(argv + 2, argv + argc));
    return kSuccess;
  }
  CLI::App app("Moves LLM KV caches from prefill to decode workers.",
               "kvferry");
  app.set_version_flag("--version", "kvferry " KVFERRY_VERSION);
  app.formatter(std::make_shared<Help>());
  app.require_subcommand(0, 1);
  app.footer("Start with `kvferry demo`. Each command has its own --help.");
  for (const Command& command : commands) Add(app, command);
  try {
    app.parse(ForParser(argc, argv));
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    if (!app.remaining().empty()) return Unexpected(app, app.remaining()[0]);
    std::string name;
    for (const CLI::App* command : app.get_subcommands()) {
      if (!command->remaining().empty()) {
        return Unexpected(*command, command->remaining()[0]);
      }
      name = command->get_name() + " ";
    }
    return Invalid(error.what(), "; see kvferry ", name, "--help");
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return command.run();
  }
  std::cerr << app.help();
  return kBadInput;
}

}  // namespace
}  // namespace kvferry::cli

int main(int argc, char** argv) {
  absl::StatusOr<int> result = kvferry::cli::Run(argc, argv);
  if (!std::cout.flush() && result.ok()) {
    result = absl::DataLossError("could not write to the standard output");
  }
  if (result.ok()) return *result;
  const absl::Status& error = result.status();
  std::cerr << "kvferry: " << kvferry::Printable(std::string(error.message()))
            << "\n";
  return absl::IsInvalidArgument(error) || absl::IsNotFound(error)
             ? kvferry::cli::kBadInput
             : kvferry::cli::kFailure;
}
