// Unguessable bytes.
#ifndef KVFERRY_AGENT_BASE_RANDOM_H_
#define KVFERRY_AGENT_BASE_RANDOM_H_

#include <sys/random.h>

#include <cerrno>
#include <cstdlib>

namespace kvferry {

// A plain value of at most 256 bytes, from the kernel's generator. That keeps
// no state here for a fork to duplicate.
template <typename T>
T Random() {
  static_assert(sizeof(T) <= 256, "getrandom may cut a longer read short");
  T value;
  while (getrandom(&value, sizeof value, 0) != sizeof value) {
    if (errno != EINTR) std::abort();  // A guessable secret would be worse.
  }
  return value;
}

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_RANDOM_H_
