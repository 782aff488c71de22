// The thread that owns an agent's state.
#ifndef KVFERRY_AGENT_BASE_LOOP_H_
#define KVFERRY_AGENT_BASE_LOOP_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/base/clock.h"
#include "agent/base/executor.h"
#include "agent/base/file.h"

namespace kvferry {

// Runs posted tasks, timers and pollers. It polls while there is work and for
// a moment after, then sleeps. All but Post is for the loop's own thread.
class Loop final : public Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Loop>> Create(
      const char* name = "kvferry-loop");
  ~Loop() override;

  bool Post(Task task) override;

  // From another thread: runs what is posted, then ends the thread.
  void Stop();

  bool OnThread() const { return std::this_thread::get_id() == thread_id_; }
  const Clock& clock() const override { return clock_; }

  // Wakes the poller whenever the descriptor is readable, or also writable.
  void Watch(Poller* poller, int fd, bool for_writing = false);
  void Unwatch(int fd);

  // Before a poller is destroyed, and after its descriptors are unwatched.
  void Remove(Poller* poller) override;

  void Wake(Poller* poller) override;

 private:
  Loop(File epoll, File wake, const char* name);

  Duration linger() const;
  void Run();
  bool RunTasks();
  bool RunPollers(Time now);
  void Sleep(Duration most);
  void Collect(Duration timeout);

  const File epoll_;
  const File wake_;
  SteadyClock clock_;

  std::mutex mutex_;
  std::vector<Task> posted_;
  bool sleeping_ = false;
  bool stopped_ = false;
  std::atomic<bool> any_posted_ = false;

  std::vector<Task> running_;
  std::vector<Poller*> awake_;
  size_t watched_ = 0;
  std::thread thread_;
  std::thread::id thread_id_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_LOOP_H_
