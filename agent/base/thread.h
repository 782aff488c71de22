// Background threads.
#ifndef KVFERRY_AGENT_BASE_THREAD_H_
#define KVFERRY_AGENT_BASE_THREAD_H_

#include <pthread.h>

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

namespace kvferry {

// Asks for turns this short on a busy core. Linux 6.12 and later then let the
// thread in sooner when it wakes, with no larger share; others ignore it.
inline void ShortenTimeSlice(std::chrono::nanoseconds slice) {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes = {};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
      attributes.policy == SCHED_OTHER) {
    attributes.runtime = slice.count();
    syscall(SYS_sched_setattr, 0, &attributes, 0);
  }
}

// Starts a named thread that leaves Ctrl-C and the like to the engine's own.
// Where there is no room for one, it throws std::system_error.
template <typename Body>
std::thread StartThread(const char* name, Body body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
      &before,
      [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
  std::thread thread(std::move(body));
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_THREAD_H_
