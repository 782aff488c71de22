// The decode side's handle on one pull.
#ifndef KVFERRY_TRANSFER_H_
#define KVFERRY_TRANSFER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <functional>
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/view.h"

namespace kvferry {
namespace api {
class PullState;
}

// Seconds that a pull spent waiting for each thing.
struct Waits {
  double connection = 0;  // A session with a source, or a silent source.
  double offer = 0;       // A grant, or layers that were not ready.
  double credit = 0;      // Its turn, while other pulls had the link.
  double link = 0;        // Its own bytes on their way.
  double device = 0;  // The GPU or the copy threads, and the caller's stream.
};

// How a pull went. Mode, reason and transport are its costliest source's.
struct Report {
  std::string mode;       // "relocate" or "convert".
  std::string reason;     // Why that mode, for people.
  std::string transport;  // Empty where no source had to be contacted.
  int64_t bytes = 0;      // On the wire: each head once, in the narrower type.
  double seconds = 0;     // From the call to the final state.
  int sources = 0;        // How many ranks were read from.
  int64_t tokens = 0;     // Where the request's tokens end.
  Waits waits;
};

// Copies share one pull, which goes on when the last copy is dropped.
// Thread-safe.
class Transfer {
 public:
  explicit Transfer(std::shared_ptr<api::PullState> state);

  // Unique among this process's offers and transfers.
  uint64_t id() const;
  const std::string& label() const;

  // Fails in the child of a fork, where the work is the parent's and never
  // ends: Done is false, and no wait says that the pages are free.
  absl::Status CheckProcess() const;

  bool Done() const;

  // Calls `callback` once Done is true: at once, or on one of the agent's
  // threads. It must not block or throw.
  void OnDone(std::function<void()> callback) const;

  // Blocks until the pull is final. Whatever the result, its pages are never
  // written again.
  //   kFailedPrecondition: a refusal, and nothing was written.
  //   kAborted: the offer ended too early, so ask for a new one.
  //   kUnavailable, kDeadlineExceeded: a source was lost, or too slow.
  //   kDataLoss: a chunk arrived damaged.
  //   kCancelled: Cancel or Close came in time.
  absl::StatusOr<Report> Wait() const;

  // As Wait, but gives nothing after `timeout`, and the pull goes on.
  std::optional<absl::StatusOr<Report>> WaitFor(absl::Duration timeout) const;

  // Blocks until the layer with this number in the model has arrived (true),
  // `timeout` has passed (false) or the pull has failed. A layer that has
  // arrived is right, and is not written again.
  absl::StatusOr<bool> WaitLayer(
      int layer, absl::Duration timeout = absl::InfiniteDuration()) const;

  // Asks the pull to stop, without blocking. Only Wait says the pages are safe.
  void Cancel() const;

  bool operator==(const Transfer&) const = default;

 private:
  std::shared_ptr<api::PullState> state_;
};

}  // namespace kvferry

#endif  // KVFERRY_TRANSFER_H_
