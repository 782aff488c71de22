// An agent's Prometheus metrics, which docs/monitoring.md lists.
#ifndef KVFERRY_AGENT_TELEMETRY_METRICS_H_
#define KVFERRY_AGENT_TELEMETRY_METRICS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kvferry/offer.h"
#include "kvferry/stats.h"
#include "kvferry/transfer.h"

namespace kvferry::telemetry {

// Every series exists from the start, and nothing adds one: an event with an
// unknown transport or mode counts only where no such label is needed.
// Thread-safe.
class Metrics {
 public:
  // The names must outlive this.
  Metrics(std::span<const std::string_view> transports,
          std::string_view version);
  ~Metrics();

  // These two count a refusal too.
  void OnPull(const absl::StatusOr<Report>& result);
  void OnBorrow(const absl::Status& result);
  // For a call that started nothing. Other errors than refusals do not count.
  void OnRefusal(const absl::Status& status);
  void OnOffer(OfferEnd end, double seconds);
  void OnServed(std::string_view transport, uint64_t bytes);
  // A session took this transport because a better one failed. It counts as
  // being on it until the result is dropped.
  [[nodiscard]] std::shared_ptr<void> OnFallback(std::string_view transport);

  void SetExpiry(absl::Time expiry);

  void SetPools(int64_t pools, int64_t pages, int64_t pages_held);

  std::string Text(const Stats& stats, bool ready);

 private:
  struct Series;
  const std::unique_ptr<Series> series_;
};

}  // namespace kvferry::telemetry

#endif  // KVFERRY_AGENT_TELEMETRY_METRICS_H_
