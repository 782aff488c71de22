#include "tests/sim/thread.h"

#include <algorithm>

namespace kvferry::sim {

bool Thread::Post(Task task) {
  tasks_.push_back(std::move(task));
  RunAt(schedule_.now());
  return true;
}

void Thread::Wake(Poller* poller) {
  if (std::ranges::find(awake_, poller) == awake_.end())
    awake_.push_back(poller);
  RunAt(schedule_.now());
}

void Thread::RunAt(Time when) {
  when = std::max({when, paused_until_, schedule_.now()});
  if (due_ && *due_ <= when) return;
  due_ = when;
  schedule_.At(when, [this, when] {
    if (due_ != when) return;
    due_.reset();
    when < paused_until_ ? RunAt(when) : Run();
  });
}

void Thread::Run() {
  // After a pause, timers may fire before what has arrived meanwhile is read.
  if (schedule_.OneIn(2) && RunTimers(schedule_.now())) check_();
  for (size_t left = tasks_.size(); left > 0; --left) {
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    task();
    check_();
  }
  if (RunTimers(schedule_.now())) check_();
  for (Poller* poller : std::exchange(awake_, {})) {
    if (poller->Poll()) Wake(poller);
    check_();
  }
  if (const auto next = NextTimer()) RunAt(*next);
}

}  // namespace kvferry::sim
