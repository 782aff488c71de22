// Descriptors, threads and memory belong to the engine too. Running short of
// them refuses new work, and ends no process.
#ifndef KVFERRY_AGENT_BASE_SHORTAGE_H_
#define KVFERRY_AGENT_BASE_SHORTAGE_H_

#include <new>
#include <system_error>
#include <vector>

#include "absl/status/status.h"

namespace kvferry {

// Fails unless `count` more descriptors can be opened, with some left over for
// the engine. First it raises the soft limit, as far as the hard one allows.
// UCX and gRPC abort where they find none free.
absl::Status CheckRoomForFiles(int count);

// Fails unless `count` more threads can run at once. UCX aborts, and gRPC
// hangs, where one of theirs cannot start.
absl::Status CheckRoomForThreads(int count);

absl::Status NoRoomForThread();
absl::Status NoMemory();

// Gives what `call` returns, or the error for a shortage that it throws.
template <typename Call>
auto UnlessShort(const Call& call) -> decltype(call()) {
  try {
    return call();
  } catch (const std::system_error&) {
    return NoRoomForThread();
  } catch (const std::bad_alloc&) {
    return NoMemory();
  }
}

// Keeps the descriptors that a library opens during its life from being
// inherited by the programs that the engine starts.
class CloseOnExec {
 public:
  CloseOnExec();
  CloseOnExec(const CloseOnExec&) = delete;
  ~CloseOnExec();

 private:
  std::vector<int> free_;  // The lowest numbers, which new descriptors get.
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_SHORTAGE_H_
