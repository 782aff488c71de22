#include "agent/transport/ucx/get_window.h"

#include <utility>

namespace kvferry::transport {

// One for a whole batch. Its place in the queue and each of its gets hold it.
class GetWindow::Posted {
 public:
  void Release() {
    if (--holds > 0) return;
    batch.done(status);
    delete this;
  }

  GetWindow& window;
  Batch batch;
  size_t next = 0;
  int holds = 1;
  absl::Status status;
};

void GetWindow::Add(Batch batch) {
  turns_.push_back(new Posted{*this, std::move(batch)});
  Pump();
}

void GetWindow::OnEnded(Posted* get, const absl::Status& status) {
  GetWindow& window = get->window;
  --window.under_way_;
  ++window.ended_;
  window.failed_.Update(status);
  if (!status.ok()) get->status.Update(window.failed_);
  get->Release();
  window.Pump();
}

void GetWindow::Fail(const absl::Status& why) {
  failed_.Update(why);
  Pump();
}

void GetWindow::Pump() {
  if (std::exchange(pumping_, true)) return;
  while (!turns_.empty() && (under_way_ < size_ || !failed_.ok())) {
    Posted* turn = turns_.front();
    turns_.pop_front();
    const Batch& batch = turn->batch;
    if (turn->next < batch.gets.size()) {
      turn->status.Update(failed_);
      if (!batch.wanted()) turn->status.Update(absl::CancelledError());
      if (turn->status.ok()) {
        ++under_way_;
        ++turn->holds;
        batch.post(batch.gets[turn->next++], turn);
      }
    }
    if (turn->status.ok() && turn->next < batch.gets.size()) {
      turns_.push_back(turn);
    } else {
      turn->Release();
    }
  }
  pumping_ = false;
}

}  // namespace kvferry::transport
