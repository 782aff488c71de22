// `kvferry completion`: each shell's script, which asks completion.h at a Tab.
#include <iostream>
#include <memory>

#include "agent/base/status.h"
#include "cli/command.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

// Bash also breaks words at "=" and ":", and replaces only the last piece, $2.
constexpr char kBash[] = R"sh(_kvferry() {
  local line=${COMP_LINE:0:COMP_POINT} words word _
  read -a words <<<"$line."
  words[-1]=${words[-1]%.}
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    if [[ $word == :files ]]; then
      compopt -o default
    else
      COMPREPLY+=("${word#"${words[-1]%"$2"}"}")
    fi
  done < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _kvferry kvferry
)sh";

// It works both when sourced and as the file _kvferry on $fpath.
constexpr char kZsh[] = R"sh(#compdef kvferry
_kvferry() {
  local line files ret=1
  local -a candidates
  for line in ${(f)"$(${(Q)~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
    if [[ $line == :files ]]; then
      files=1
    else
      line=${${line//:/\\:}%$'\t'}
      candidates+=("${line/$'\t'/:}")
    fi
  done
  _describe kvferry candidates && ret=0
  if [[ -n $files ]]; then
    compset -P 1 '--*='
    _files && ret=0
  fi
  return ret
}
if [[ $funcstack[1] == _kvferry ]]; then
  _kvferry "$@"
else
  compdef _kvferry kvferry
fi
)sh";

constexpr char kFish[] = R"sh(function __kvferry_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    $words[1] __complete $words[2..] "$word" 2>/dev/null
end
complete -c kvferry -e
complete -c kvferry -f -a '(__kvferry_complete | string match -v :files)'
complete -c kvferry -F -n '__kvferry_complete | string match -q :files'
)sh";

Command CompletionCommand() {
  const std::vector<std::string> shells = {"bash", "zsh", "fish"};
  const auto shell = std::make_shared<std::string>();
  return {.name = "completion",
          .summary = "Print the script that completes kvferry in a shell",
          .footer = R"(Add one of these to the shell's startup file:
  source <(kvferry completion bash)   # ~/.bashrc
  source <(kvferry completion zsh)    # ~/.zshrc, after compinit
  kvferry completion fish | source    # ~/.config/fish/config.fish)",
          .options = {{.name = "SHELL",
                       .help = "bash, zsh or fish",
                       .target = shell.get(),
                       .required = true,
                       .choices = shells}},
          .run = [shells, shell]() -> absl::StatusOr<int> {
            KVFERRY_ASSIGN_OR_RETURN(const size_t index,
                                     trial::Choose("shell", *shell, shells));
            std::cout << std::vector{kBash, kZsh, kFish}[index];
            return kSuccess;
          }};
}

const Subcommand kCompletion(CompletionCommand);

}  // namespace
}  // namespace kvferry::cli
