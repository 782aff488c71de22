// Another run of this program, which never outlives this one.
#ifndef KVFERRY_TRIAL_RIG_CHILD_H_
#define KVFERRY_TRIAL_RIG_CHILD_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/rig/socket.h"

namespace kvferry::trial {

// For the main thread only. A signal that ends this process first ends and
// reaps its children, and after a crash the kernel ends them.
class Child {
 public:
  static constexpr int kMax = 64;  // At once.

  // Runs `kvferry worker` with these options, and `socket` as its stdin. This
  // is an exec, so the child shares no state with an agent in this process.
  static absl::StatusOr<std::unique_ptr<Child>> Start(
      const std::vector<std::string>& options, const Socket& socket);

  // The child's first call. Gives the socket.
  static Socket Attach();

  Child(const Child&) = delete;

  // Gives the child a moment to end by itself, then kills it.
  ~Child();

  pid_t pid() const;
  bool Ended();

  // Stops the process as a hung host would, and lets it go on.
  void Freeze() const;
  void Thaw() const;

 private:
  explicit Child(int slot) : slot_(slot) {}

  int slot_;  // In the table that the signal handler reads; -1 once reaped.
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_CHILD_H_
