#include "agent/base/loop.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/base/status.h"
#include "agent/base/thread.h"

namespace kvferry {
namespace {

using namespace std::chrono_literals;

// A reply on one host comes sooner than a sleeping thread wakes.
constexpr Duration kLinger = 50us;
// How often a busy loop looks for sleeping pollers that have work.
constexpr Duration kCollectEvery = 20us;
// The longest nap while a poller has no work but will not sleep, as UCX does
// when a frozen peer's queue is full.
constexpr Duration kLongestNap = 20ms;

}  // namespace

absl::StatusOr<std::unique_ptr<Loop>> Loop::Create(const char* name) {
  File epoll(epoll_create1(EPOLL_CLOEXEC));
  File wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // Each write is an edge, so it need not be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  if (epoll_ctl(epoll.fd(), EPOLL_CTL_ADD, wake.fd(), &event) != 0) {
    return Exhausted("cannot make an event loop: ", LastError(),
                     "; raise `ulimit -n`");
  }
  return std::unique_ptr<Loop>(
      new Loop(std::move(epoll), std::move(wake), name));
}

Loop::Loop(File epoll, File wake, const char* name)
    : epoll_(std::move(epoll)), wake_(std::move(wake)) {
  thread_ = StartThread(name, [this] { Run(); });
  thread_id_ = thread_.get_id();
}

Loop::~Loop() { Stop(); }

bool Loop::Post(Task task) {
  std::unique_lock lock(mutex_);
  if (stopped_) return false;
  posted_.push_back(std::move(task));
  any_posted_.store(true, std::memory_order_release);
  const bool wake = std::exchange(sleeping_, false);
  lock.unlock();
  if (wake) eventfd_write(wake_.fd(), 1);
  return true;
}

void Loop::Stop() {
  if (!thread_.joinable()) return;
  Post([this] {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  });
  thread_.join();
}

void Loop::Watch(Poller* poller, int fd, bool for_writing) {
  epoll_event event{.events = for_writing ? EPOLLIN | EPOLLOUT : EPOLLIN,
                    .data = {.ptr = poller}};
  if (epoll_ctl(epoll_.fd(), EPOLL_CTL_MOD, fd, &event) != 0) {
    watched_ += epoll_ctl(epoll_.fd(), EPOLL_CTL_ADD, fd, &event) == 0;
  }
}

void Loop::Unwatch(int fd) {
  watched_ -= epoll_ctl(epoll_.fd(), EPOLL_CTL_DEL, fd, nullptr) == 0;
}

void Loop::Remove(Poller* poller) {
  if (std::exchange(poller->awake_, false)) std::erase(awake_, poller);
}

Duration Loop::linger() const { return in_bulk() ? Duration() : kLinger; }

void Loop::Wake(Poller* poller) {
  poller->last_work_ = Time::max();  // The next round sets the time.
  if (!std::exchange(poller->awake_, true)) awake_.push_back(poller);
}

void Loop::Run() {
  Time last_work = clock_.Now();
  Time last_collect = last_work;
  // Only this thread writes stopped_.
  while (!stopped_) {
    bool worked = RunTasks();
    const Time now = clock_.Now();
    worked |= RunPollers(now);
    if (worked) last_work = now;
    // A timer may wake a poller, but is no reason to linger.
    if (RunTimers(now)) continue;
    const Duration idle = now - last_work;
    if (idle > linger() && !stopped_) {
      Sleep(awake_.empty() ? Duration::max() : std::min(idle, kLongestNap));
      continue;
    }
    if (now - last_collect > kCollectEvery) {
      last_collect = now;
      if (watched_ > 0) Collect(0s);
    }
    // The thread that waits for our result may need this core.
    if (!worked) sched_yield();
  }
  RunTasks();
}

bool Loop::RunTasks() {
  if (!any_posted_.load(std::memory_order_acquire)) return false;
  {
    const std::lock_guard lock(mutex_);
    running_.swap(posted_);
    any_posted_.store(false, std::memory_order_relaxed);
  }
  for (Task& task : running_) std::exchange(task, nullptr)();
  running_.clear();
  return true;
}

bool Loop::RunPollers(Time now) {
  bool worked = false;
  for (size_t i = 0; i < awake_.size();) {
    Poller* poller = awake_[i];
    if (poller->Poll() || poller->last_work_ > now) {
      poller->last_work_ = now;
      worked = true;
    } else if (now - poller->last_work_ > linger() && poller->Arm()) {
      poller->awake_ = false;
      awake_[i] = awake_.back();
      awake_.pop_back();
      continue;
    }
    ++i;
  }
  return worked;
}

void Loop::Sleep(Duration most) {
  if (const auto due = NextTimer())
    most = std::clamp<Duration>(*due - clock_.Now(), 0s, most);
  {
    const std::lock_guard lock(mutex_);
    if (!posted_.empty()) return;
    sleeping_ = true;
  }
  Collect(most);
  const std::lock_guard lock(mutex_);
  sleeping_ = false;
}

void Loop::Collect(Duration timeout) {
  // epoll_wait counts in milliseconds, which is too coarse for a nap.
  if (timeout > 0s && timeout < 1ms) {
    pollfd epoll{.fd = epoll_.fd(), .events = POLLIN};
    const timespec nap{.tv_sec = 0, .tv_nsec = timeout.count()};
    if (ppoll(&epoll, 1, &nap, nullptr) <= 0) return;
    timeout = 0s;
  }
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.fd(), events.data(), events.size(),
                               std::min<Duration>(timeout, 1h) / 1ms);
  for (int i = 0; i < count; ++i) {
    auto* poller = static_cast<Poller*>(events[i].data.ptr);
    if (poller != nullptr && !poller->awake_) Wake(poller);
  }
}

}  // namespace kvferry
