// A running agent: the bridge between callers' threads and the loop.
#ifndef KVFERRY_AGENT_RUNTIME_ENGINE_H_
#define KVFERRY_AGENT_RUNTIME_ENGINE_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/runtime/activity.h"
#include "agent/runtime/borrowing.h"
#include "agent/runtime/checks.h"
#include "agent/runtime/copier.h"
#include "agent/runtime/handles.h"
#include "agent/runtime/pulling.h"
#include "agent/runtime/serving.h"
#include "agent/telemetry/http.h"

namespace kvferry::runtime {

// All that belongs to the loop's thread.
struct Parts {
  explicit Parts(Context& context)
      : serving(context),
        peers(context),
        errands(context, peers),
        pulling(context, peers, errands),
        borrowing(context, peers, errands) {}

  Serving serving;
  Peers peers;
  Errands errands;
  Pulling pulling;
  Borrowing borrowing;
};

// Thread-safe.
class Engine {
 public:
  using Task = std::function<void(Parts&)>;

  static absl::StatusOr<std::shared_ptr<Engine>> Start(Settings settings);

  Engine(Settings settings, std::unique_ptr<Loop> loop);

  // Blocks, so never on the loop's thread. It is called before destruction.
  void Close();

  // Runs the task on the loop, unless the agent has closed by then.
  void Post(Task task);
  // The same, but calls `otherwise` where the task does not run.
  void PostOr(Task task,
              const std::function<void(const absl::Status&)>& otherwise);

  absl::StatusOr<Copier*> CopierFor(const Location& location);

  // Those of a pull or a borrow. A refusal is counted.
  absl::StatusOr<std::vector<core::Ticket>> ParseTickets(
      std::span<const std::string> texts);
  // Counts and logs a pull's end.
  void RecordPull(const absl::StatusOr<Report>& result);
  // Gives the loop a moment to catch up with earlier calls.
  std::string Metrics();
  std::string MetricsNow();

  Context& context() { return context_; }
  Activity& activity() { return activity_; }
  const Birthplace& birthplace() const { return birthplace_; }
  const std::shared_ptr<Completions>& completions() { return completions_; }
  const Address& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }
  Time started() const { return started_; }

 private:
  absl::Status Listen();
  control::Handlers ControlHandlers();
  void RunOnLoop(const std::function<void()>& task);

  const Birthplace birthplace_;
  Context context_;
  Activity activity_;
  const std::shared_ptr<Completions> completions_;
  const Time started_ = context_.Now();
  // These are settled once listening_ is true.
  Address address_;
  std::string http_address_;
  std::atomic<bool> listening_ = false;
  std::unique_ptr<telemetry::HttpServer> http_;
  std::optional<Parts> parts_;
  std::once_flag closed_;
  std::mutex copiers_mutex_;
  bool copiers_closed_ = false;
  std::map<std::pair<Location::Kind, int>, Copier> copiers_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_ENGINE_H_
