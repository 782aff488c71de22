// The engines that are attached to a sidecar, for its status.
#ifndef KVFERRY_AGENT_LOCAL_ENGINES_H_
#define KVFERRY_AGENT_LOCAL_ENGINES_H_

#include <sys/socket.h>

#include <list>
#include <mutex>
#include <vector>

namespace kvferry::local {

// Thread-safe.
class Engines {
 public:
  using Entry = std::list<ucred>::iterator;

  Entry Add(const ucred& process) {
    const std::lock_guard lock(mutex_);
    return processes_.insert(processes_.end(), process);
  }
  void Remove(Entry entry) {
    const std::lock_guard lock(mutex_);
    processes_.erase(entry);
  }
  std::vector<ucred> List() {
    const std::lock_guard lock(mutex_);
    return {processes_.begin(), processes_.end()};
  }

 private:
  std::mutex mutex_;
  std::list<ucred> processes_;
};

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_ENGINES_H_
