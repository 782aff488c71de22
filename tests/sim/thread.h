// An agent's loop, as events of the schedule.
#ifndef KVFERRY_TESTS_SIM_THREAD_H_
#define KVFERRY_TESTS_SIM_THREAD_H_

#include <deque>
#include <vector>

#include "agent/base/executor.h"
#include "tests/sim/schedule.h"

namespace kvferry::sim {

class Thread final : public Executor {
 public:
  // `check` runs after every step.
  Thread(Schedule& schedule, Task check)
      : schedule_(schedule), check_(std::move(check)) {}

  const Clock& clock() const override { return schedule_.clock(); }
  bool Post(Task task) override;
  void Wake(Poller* poller) override;
  void Remove(Poller* poller) override { std::erase(awake_, poller); }

  void Pause(Duration duration) {
    paused_until_ = std::max(paused_until_, schedule_.now() + duration);
  }

 private:
  void RunAt(Time when);
  void Run();

  Schedule& schedule_;
  const Task check_;
  std::deque<Task> tasks_;
  std::vector<Poller*> awake_;
  Time paused_until_;
  std::optional<Time> due_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_THREAD_H_
