// A running agent: the bridge between callers' threads and the loop.
#ifndef KVFERRY_AGENT_LOCAL_LOCAL_AGENT_H_
#define KVFERRY_AGENT_LOCAL_LOCAL_AGENT_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sched.h>
#include "agent/api/admission.h"
#include "agent/api/handles.h"
#include "agent/base/random.h"
#include "agent/local/engines.h"
#include "agent/local/labels.h"
#include "agent/session/loop_state.h"
#include "agent/telemetry/http.h"
#include "agent/transport/system_network.h"

namespace kvferry::local {

using session::LoopState;

// Thread-safe.
class LocalAgent {
 public:
  using Task = std::function<void(LoopState&)>;

  static absl::StatusOr<std::shared_ptr<LocalAgent>> Start(
      config::Settings settings);
  LocalAgent(config::Settings settings, std::unique_ptr<Loop> loop);

  // Blocks, so never on the loop's thread. It is called before destruction.
  void Close();

  // Runs the task on the loop, unless the agent has closed by then.
  void Post(Task task);
  // The same, but calls `otherwise` where the task does not run.
  void PostOr(Task task,
              const std::function<void(const absl::Status&)>& otherwise);

  // What the agent has for one device.
  struct Equipment {
    int place = 0;
    std::optional<data::DeviceQueue> queue;
    std::optional<data::Staging> staging;
  };
  absl::StatusOr<Equipment*> EquipmentFor(const Location& location);

  // Those of a pull or a borrow. A refusal is counted.
  absl::StatusOr<std::vector<core::Ticket>> ParseTickets(
      std::span<const std::string> texts);

  // Counts and logs a pull's end.
  void RecordPull(const absl::StatusOr<Report>& result,
                  const std::string& label);

  // Gives the loop a moment to catch up with earlier calls.
  std::string Metrics();
  std::string MetricsNow();

  const config::Settings& settings() const { return settings_; }
  uint64_t incarnation() const { return environment_.incarnation; }
  Time Now() const { return environment_.Now(); }
  Loop& loop() { return *loop_; }
  transport::SystemNetwork& network() { return network_; }
  telemetry::Counters& counters() { return counters_; }
  telemetry::Metrics& metrics() { return metrics_; }
  core::OfferNames& names() { return names_; }
  Labels& labels() { return labels_; }
  Engines& engines() { return engines_; }
  api::Admission& admission() { return admission_; }
  const api::ForkGuard& fork_guard() const { return fork_guard_; }
  const std::shared_ptr<api::Completions>& completions() {
    return completions_;
  }
  const Address& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }
  Time started() const { return started_; }

 private:
  absl::Status Listen();
  transport::Handlers ControlHandlers();
  void AddGpu(int place, int ordinal);
  void RunOnLoop(const std::function<void()>& task);

  const api::ForkGuard fork_guard_;
  const config::Settings settings_;
  telemetry::Counters counters_;
  telemetry::Metrics metrics_{kTransportNames, Version()};
  const std::unique_ptr<Loop> loop_;
  core::OfferNames names_{loop_->clock(),
                          static_cast<size_t>(settings_.limits.names)};
  transport::SystemNetwork network_{settings_, *loop_, counters_};
  data::SystemMapper mapper_{*loop_};
  session::Environment environment_{
      settings_, Random<uint64_t>(), *loop_,  network_,
      mapper_,   counters_,          metrics_};
  Labels labels_;
  Engines engines_;
  api::Admission admission_{settings_.limits, counters_};
  const std::shared_ptr<api::Completions> completions_ =
      std::make_shared<api::Completions>();
  const Time started_ = Now();
  // These are settled once listening_ is true.
  Address address_;
  std::string http_address_;
  std::atomic<bool> listening_ = false;
  std::unique_ptr<telemetry::HttpServer> http_;
  std::optional<LoopState> state_;
  std::once_flag closed_;

  std::mutex equipment_mutex_;
  bool equipment_closed_ = false;
  std::map<std::pair<Location::Kind, int>, Equipment> equipment_;
  int gpus_ = 0;
  cpu_set_t near_gpus_ = {};  // For the loop's thread.
};

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_LOCAL_AGENT_H_
