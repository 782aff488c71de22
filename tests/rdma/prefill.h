// A prefill worker in a process of its own, which obeys lines of text.
#ifndef KVFERRY_TESTS_RDMA_PREFILL_H_
#define KVFERRY_TESTS_RDMA_PREFILL_H_

#include <linux/capability.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>

#include "tests/agent/rig.h"

namespace kvferry::test {

// 8 MiB, in pieces of 32 KiB.
inline constexpr Spec kLongPieces = {.shape = {2, 2, 64, 16, 4, 256}};
// Four slots. Registering more takes long on an emulated CPU.
inline constexpr int64_t kStagingBytes = 16 << 20;
inline constexpr int64_t kTokens = 1000;
inline constexpr int64_t kPoolKib = 8 << 10;

// The memory that a process has registered with NICs.
inline int64_t PinnedKib(pid_t pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/status");
  std::string word;
  while (status >> word && word != "VmPin:") continue;
  int64_t kib = -1;
  status >> kib;
  return kib;
}

// How many a NIC has received.
inline int64_t PacketsFor(const std::string& nic) {
  int64_t packets = 0;
  std::ifstream("/sys/class/infiniband/" + nic +
                "/ports/1/hw_counters/rcvd_pkts") >>
      packets;
  return packets;
}

// A file for a process's stderr. It is passed on when the test has read it.
struct Transcript {
  Transcript() = default;
  Transcript(const Transcript&) = delete;
  ~Transcript() {
    std::cout << Text() << std::flush;
    close(fd);
  }

  std::string Text() const {
    std::ostringstream text;
    text << std::ifstream("/proc/self/fd/" + std::to_string(fd)).rdbuf();
    return text.str();
  }

  int Count(const std::string& part) const {
    const std::string text = Text();
    int count = 0;
    for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) {
      ++count;
    }
    return count;
  }

  const int fd = memfd_create("log", MFD_CLOEXEC);
};

// The child's main. It answers each command with one line.
inline int ServePrefill() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Without CAP_IPC_LOCK, a memlock limit binds this process too.
  __user_cap_header_struct self = {.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> kept = {};
  kept[0].permitted = kept[0].effective = 1U << CAP_DAC_OVERRIDE;
  if (syscall(SYS_capset, &self, kept.data()) != 0) return 1;

  InstallTestGpu();
  const Agent agent =
      Must(Agent::Create({.transports = {{"shm", "rdma", "tcp"}},
                          .staging_bytes = kStagingBytes}));
  const TestPool pool(agent, Home::kHeap, kLongPieces);
  const Pool& handle = pool.pool;
  pool.Compute(kTokens);
  std::optional<Offer> offer;
  std::optional<TestPool> other;
  for (std::string command; std::cin >> command; std::cout << '\n'
                                                           << std::flush) {
    int number = 0;
    std::cin >> number;
    if (command == "offer") {
      offer = Must(handle.Offer({.pages = pool.table,
                                 .tokens = kTokens,
                                 .lease = absl::Minutes(10),
                                 .ready_layers = number}));
      std::cout << offer->ticket();
    } else if (command == "other") {
      other.emplace(agent, Home::kHeap, Spec{.shape = {2, 2, 1, 16, 4, 256}});
      offer = other->ComputeAndOffer(1);
      std::cout << offer->ticket();
    } else if (command == "revoke" && offer) {
      offer->Revoke();
      offer->Wait();
      pool.Fill(0x1111);
    } else if (command == "close") {
      handle.Close();
    } else if (command == "memlock") {
      const rlim_t bytes = (PinnedKib(getpid()) + number) << 10;
      const rlimit limit = {bytes, bytes};
      setrlimit(RLIMIT_MEMLOCK, &limit);
    }
  }
  return 0;
}

class Prefill {
 public:
  // `nics` is its UCX_NET_DEVICES.
  explicit Prefill(const std::string& nics) {
    std::array<int, 2> ends = {};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
              0);
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log.fd, STDERR_FILENO);
    std::string name = "prefill";
    std::array<char*, 2> arguments = {name.data(), nullptr};
    setenv("UCX_NET_DEVICES", nics.c_str(), 1);
    EXPECT_EQ(posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr,
                          arguments.data(), environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  Prefill(const Prefill&) = delete;

  ~Prefill() {
    close(socket_);
    int status = 0;
    waitpid(pid_, &status, 0);
    EXPECT_TRUE(status == 0 || killed_) << "prefill ended with " << status;
  }

  std::string Tell(const std::string& command, int number = 0) const {
    const std::string line = command + " " + std::to_string(number) + "\n";
    EXPECT_GT(send(socket_, line.data(), line.size(), MSG_NOSIGNAL), 0);
    std::string answer;
    for (char c = 0; read(socket_, &c, 1) == 1 && c != '\n';) answer += c;
    return answer;
  }

  std::string Offer(int ready_layers = 2) const {
    return Tell("offer", ready_layers);
  }

  void Signal(int number) {
    killed_ |= number == SIGKILL;
    if (pid_ > 0) kill(pid_, number);
  }

  pid_t pid() const { return pid_; }

  const Transcript log;

 private:
  pid_t pid_ = 0;
  int socket_ = -1;
  bool killed_ = false;
};

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_RDMA_PREFILL_H_
