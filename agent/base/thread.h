// Background threads.
#ifndef KVFERRY_AGENT_BASE_THREAD_H_
#define KVFERRY_AGENT_BASE_THREAD_H_

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace kvferry {

// Starts a named thread that leaves Ctrl-C and the like to the engine's own.
template <typename Body>
std::thread StartThread(const char* name, Body body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  std::thread thread(std::move(body));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_THREAD_H_
