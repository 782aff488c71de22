#include "cli/completion.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace kvferry::cli {
namespace {

std::vector<std::string> Names(const Option& option) {
  return absl::StrSplit(option.name, ',');
}

bool IsPositional(const Option& option) {
  return !option.name.starts_with('-');
}

bool IsList(const Option& option) {
  return std::holds_alternative<std::vector<std::string>*>(option.target);
}

const Option* Find(const Command& command, const std::string& name) {
  for (const Option& option : command.options) {
    if (!IsPositional(option) && std::ranges::count(Names(option), name) > 0) {
      return &option;
    }
  }
  return nullptr;
}

// The option that takes the word after `previous` as its value, if any does.
const Option* Awaiting(const Command& command, const std::string& previous,
                       const std::string& word) {
  const Option* option = Find(command, previous);
  if (option == nullptr || std::holds_alternative<bool*>(option->target)) {
    return nullptr;
  }
  return option->implied.empty() || !word.starts_with('-') ? option : nullptr;
}

// The positional that the last of the command's arguments fills, if any.
const Option* Positional(const Command& command,
                         std::span<const std::string> words) {
  int filled = 0;
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    const bool is_option = words[i].starts_with('-') && words[i] != "-";
    filled += !is_option && !Awaiting(command, words[i - 1], words[i]);
  }
  for (const Option& option : command.options) {
    if (IsPositional(option) && (filled-- == 0 || IsList(option))) {
      return &option;
    }
  }
  return nullptr;
}

// Collects the lines of those candidates that start with the typed word.
class Answer {
 public:
  explicit Answer(std::string typed) : typed_(std::move(typed)) {}

  void Add(const std::string& word, const std::string& help = "") {
    if (!word.starts_with(typed_)) return;
    absl::StrAppend(&text_, word, "\t",
                    absl::StrReplaceAll(help, {{"\n", " "}}), "\n");
  }

  // The option's value begins at `start` in the typed word.
  void AddValues(const Option& option, size_t start = 0) {
    const size_t separator = typed_.find_last_of(",:");
    if (separator != std::string::npos) start = std::max(start, separator + 1);
    for (const std::string& choice : option.choices) {
      Add(typed_.substr(0, start) + choice);
    }
    const std::string& kind = option.value.empty() ? option.name : option.value;
    if (option.files || kind == "FILE" || kind == "PATH") text_ += ":files\n";
  }

  const std::string& text() const { return text_; }

 private:
  std::string typed_;
  std::string text_;
};

void AddArguments(const Command& command, std::span<const std::string> words,
                  Answer& answer) {
  const std::string& word = words.back();
  if (const Option* option = Awaiting(command, words[words.size() - 2], word)) {
    return answer.AddValues(*option);
  }
  if (const size_t equals = word.find('=');
      word.starts_with("--") && equals != std::string::npos) {
    const Option* option = Find(command, word.substr(0, equals));
    if (option != nullptr) answer.AddValues(*option, equals + 1);
    return;
  }
  if (const Option* option = Positional(command, words);
      option != nullptr && !word.starts_with('-')) {
    return answer.AddValues(*option);
  }
  for (const Option& option : command.options) {
    if (IsPositional(option)) continue;
    for (const std::string& name : Names(option)) answer.Add(name, option.help);
  }
  answer.Add("--help", "Show the command's help");
}

}  // namespace

std::string Complete(const std::vector<Command>& commands,
                     std::span<const std::string> words) {
  if (words.empty()) return "";
  Answer answer(words.back());
  if (words.size() > 1) {
    const auto command = std::ranges::find(commands, words[0], &Command::name);
    if (command != commands.end()) AddArguments(*command, words, answer);
  } else if (words[0].starts_with('-')) {
    answer.Add("--help", "List the commands");
    answer.Add("--version", "Show the version");
  } else {
    for (const Command& command : commands) {
      if (!command.summary.empty()) answer.Add(command.name, command.summary);
    }
  }
  return answer.text();
}

}  // namespace kvferry::cli
