#include "agent/base/keep.h"

#include <pthread.h>

#include <chrono>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "agent/base/thread.h"

namespace kvferry {
namespace {

class Keeper {
 public:
  void Add(std::function<bool()> needed) {
    const std::lock_guard lock(mutex_);
    added_.push_back(std::move(needed));
    if (sweeping_) return;
    try {
      StartThread("kvferry-keep", [this] { Sweep(); }).detach();
      sweeping_ = true;
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // There is no room for a thread. The next call tries again.
    }
  }

 private:
  using Kept = std::list<std::function<bool()>>;

  void Sweep() {
    for (Kept kept; TakeAdded(kept);) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      kept.remove_if([](const auto& needed) { return !needed(); });
    }
  }

  // False once nothing is kept.
  bool TakeAdded(Kept& kept) {
    const std::lock_guard lock(mutex_);
    kept.splice(kept.end(), added_);
    sweeping_ = !kept.empty();
    return sweeping_;
  }

  std::mutex mutex_;
  Kept added_;
  bool sweeping_ = false;
};

}  // namespace

void KeepWhile(std::function<bool()> needed) {
  // Never freed, since its thread may outlive main. A forked child lacks that
  // thread, and so starts afresh.
  static Keeper* keeper = [] {
    pthread_atfork(nullptr, nullptr, [] { keeper = new Keeper; });
    return new Keeper;
  }();
  if (needed()) keeper->Add(std::move(needed));
}

}  // namespace kvferry
