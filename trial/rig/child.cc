#include "trial/rig/child.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "agent/base/status.h"
#include "trial/rig/buffer.h"

namespace kvferry::trial {
namespace {

constexpr double kGraceSeconds = 3;

std::array<std::atomic<pid_t>, Child::kMax> children;

void Kill(std::atomic<pid_t>& child) {
  if (const pid_t pid = child.exchange(0); pid != 0) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
}

void EndWithChildren(int signal) {
  // All at once, since freeing a large pool takes each of them a while.
  for (const auto& child : children) {
    if (const pid_t pid = child; pid != 0) kill(pid, SIGKILL);
  }
  for (auto& child : children) Kill(child);
  std::signal(signal, SIG_DFL);
  raise(signal);
}

void HandleSignals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    if (std::signal(signal, EndWithChildren) == SIG_IGN) {
      std::signal(signal, SIG_IGN);
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Child>> Child::Start(
    const std::vector<std::string>& options, const Socket& socket) {
  const auto slot = std::ranges::find(
      children, 0, [](const auto& child) { return child.load(); });
  if (slot == children.end()) {
    return Exhausted("at most ", kMax, " prefill processes can run at once");
  }
  HandleSignals();
  std::vector<std::string> words = {"kvferry", "worker"};
  words.insert(words.end(), options.begin(), options.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(),
                         [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket.fd(), STDIN_FILENO);
  // UCX logs to stdout, where the results go.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t pid = 0;
  errno = posix_spawn(&pid, "/proc/self/exe", &actions, nullptr, argv.data(),
                      environ);
  const std::string why = LastError();
  posix_spawn_file_actions_destroy(&actions);
  if (pid == 0) return Unavailable("cannot start a prefill process: ", why);
  *slot = pid;
  return std::unique_ptr<Child>(new Child(slot - children.begin()));
}

Socket Child::Attach() {
  // Had the parent died already, the socket would read as closed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "kvferry-worker");
  // Ctrl-C reaches the whole group, and ending it is the parent's job.
  std::signal(SIGINT, SIG_IGN);
  return Socket(STDIN_FILENO);
}

Child::~Child() {
  Thaw();
  for (const double end = Now() + kGraceSeconds; !Ended() && Now() < end;) {
    usleep(1000);
  }
  if (slot_ >= 0) Kill(children[slot_]);
}

pid_t Child::pid() const { return slot_ < 0 ? 0 : children[slot_].load(); }

bool Child::Ended() {
  if (pid() != 0 && waitpid(pid(), nullptr, WNOHANG) != 0) {
    children[std::exchange(slot_, -1)] = 0;
  }
  return slot_ < 0;
}

void Child::Freeze() const {
  if (const pid_t id = pid(); id != 0 && kill(id, SIGSTOP) == 0) {
    siginfo_t info{};
    waitid(P_PID, id, &info, WSTOPPED | WEXITED | WNOWAIT);
  }
}

void Child::Thaw() const {
  if (const pid_t id = pid(); id != 0) kill(id, SIGCONT);
}

}  // namespace kvferry::trial
