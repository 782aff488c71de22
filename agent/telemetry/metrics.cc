#include "agent/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "agent/base/refusal.h"
#include "agent/telemetry/log.h"

namespace kvferry::telemetry {
namespace {

using Names = std::span<const std::string_view>;

constexpr std::array<std::string_view, 8> kOutcomes = {
    "succeeded", "refused",   "aborted", "unavailable",
    "timeout",   "cancelled", "damaged", "failed"};
constexpr std::array<std::string_view, 2> kModes = {"relocate", "convert"};
// In the order of OfferEnd.
constexpr std::array<std::string_view, 3> kOfferEnds = {"released", "expired",
                                                        "revoked"};

constexpr std::array kPullBuckets = {
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
    0.05,   0.1,     0.25,   0.5,   1.0,    2.5,   5.0,  10.0};
constexpr std::array kOfferBuckets = {0.001, 0.005, 0.01, 0.025, 0.05,
                                      0.1,   0.25,  0.5,  1.0,   2.5,
                                      5.0,   10.0,  30.0, 60.0,  300.0};

// The figures of Stats that are gauges too. OpenMetrics forbids a gauge `x`
// beside a counter `x_total`.
struct Figure {
  const char* stat;
  const char* gauge;
  const char* help;
};
constexpr auto kHeld = std::to_array<Figure>({
    {"offers", "live_offers", "Offers that have not ended."},
    {"pulls", "live_pulls", "Pulls in flight."},
    {"peers", "peers", "Sessions with other agents, in both directions."},
    {"plans", "plans", "Negotiated pairs of pools."},
    {"mappings", "mappings", "Other agents' pools that are read in place."},
    {"staging_bytes", "staging_bytes", "Buffers for chunks on their way."},
});

std::string_view OutcomeOf(const absl::Status& status) {
  if (status.ok()) return "succeeded";
  if (RefusalOf(status)) return "refused";
  switch (status.code()) {
    case absl::StatusCode::kAborted:
      return "aborted";
    case absl::StatusCode::kUnavailable:
      return "unavailable";
    case absl::StatusCode::kDeadlineExceeded:
      return "timeout";
    case absl::StatusCode::kCancelled:
      return "cancelled";
    case absl::StatusCode::kDataLoss:
      return "damaged";
    default:
      return "failed";
  }
}

// One past the end for a name that is not there.
size_t IndexOf(Names names, std::string_view name) {
  return std::ranges::find(names, name) - names.begin();
}

template <typename Builder>
auto& Declare(prometheus::Registry& registry, Builder builder,
              std::string_view name, const char* help) {
  return builder.Name(Cat("kvferry_", name)).Help(help).Register(registry);
}

}  // namespace

// A counter for each value of one label.
class Tally {
 public:
  Tally(prometheus::Registry& registry, const char* name, const char* help,
        const char* label, Names values)
      : values_(values) {
    auto& family = Declare(registry, prometheus::BuildCounter(), name, help);
    for (const std::string_view value : values) {
      counters_.push_back(&family.Add({{label, std::string(value)}}));
    }
  }

  void Add(std::string_view value, double amount = 1) {
    const size_t index = IndexOf(values_, value);
    if (index < counters_.size()) counters_[index]->Increment(amount);
  }

 private:
  Names values_;
  std::vector<prometheus::Counter*> counters_;
};

struct Metrics::Series {
  // Pulls of one transport and mode.
  struct Path {
    prometheus::Histogram* seconds;
    prometheus::Counter* bytes;
  };

  Series(Names transports, std::string_view version) : transports(transports) {
    auto& seconds =
        Declare(registry, prometheus::BuildHistogram(), "pull_seconds",
                "Time from the call to the end of a pull that succeeded.");
    auto& bytes =
        Declare(registry, prometheus::BuildCounter(), "pulled_bytes_total",
                "Bytes on the wire of pulls that succeeded.");
    for (const std::string_view transport : transports) {
      for (const std::string_view mode : kModes) {
        const prometheus::Labels labels = {
            {"transport", std::string(transport)}, {"mode", std::string(mode)}};
        paths.push_back({&seconds.Add(labels, std::vector(kPullBuckets.begin(),
                                                          kPullBuckets.end())),
                         &bytes.Add(labels)});
      }
    }
    auto& fallen = Declare(
        registry, prometheus::BuildGauge(), "fallback_sessions",
        "Sessions that are on a transport because a better one failed.");
    for (const std::string_view transport : transports) {
      on_fallback.push_back(
          &fallen.Add({{"transport", std::string(transport)}}));
    }
    for (const Figure& figure : kHeld)
      held.push_back(&Gauge(figure.gauge, figure.help));
    Declare(registry, prometheus::BuildGauge(), "build_info",
            "Always 1, with the version as a label.")
        .Add({{"version", std::string(version)}})
        .Set(1);
  }

  prometheus::Gauge& Gauge(const char* name, const char* help) {
    return Declare(registry, prometheus::BuildGauge(), name, help).Add({});
  }

  const Names transports;
  prometheus::Registry registry;
  Tally pulls{registry, "pulls_total", "Pulls that have ended.", "outcome",
              kOutcomes};
  Tally borrows{registry, "borrows_total", "Calls to borrow that have ended.",
                "outcome", kOutcomes};
  Tally refusals{registry, "refusals_total",
                 "This agent's pulls, borrows and offers that were refused.",
                 "reason", kRefusalNames};
  Tally offers{registry, "offers_total", "Offers that have ended.", "outcome",
               kOfferEnds};
  Tally served{registry, "served_bytes_total",
               "Bytes of pages that were sent, or read in place.", "transport",
               transports};
  Tally fallbacks{registry, "fallbacks_total",
                  "Sessions that took a transport because a better one failed.",
                  "transport", transports};
  prometheus::Histogram& offer_seconds =
      Declare(registry, prometheus::BuildHistogram(), "offer_seconds",
              "Time for which an offer held its pages.")
          .Add({}, std::vector(kOfferBuckets.begin(), kOfferBuckets.end()));
  prometheus::Gauge& pools = Gauge("pools", "Registered pools.");
  prometheus::Gauge& pool_pages = Gauge("pool_pages", "Pages of all pools.");
  prometheus::Gauge& pages_held =
      Gauge("pages_held", "Pages that one offer or more holds.");
  prometheus::Gauge& ready = Gauge("ready", "1 until the agent drains.");
  prometheus::Gauge& expiry =
      Gauge("certificate_expiry_timestamp_seconds",
            "When the certificate in use expires. Infinite without TLS.");
  prometheus::Counter& dropped_lines =
      Declare(registry, prometheus::BuildCounter(), "dropped_log_lines_total",
              "Lines that the process's stderr had no room for.")
          .Add({});
  std::atomic<int64_t> counted_lines = 0;
  std::vector<prometheus::Gauge*> on_fallback;  // By transport.
  std::vector<Path> paths;
  std::vector<prometheus::Gauge*> held;  // In the order of kHeld.
};

Metrics::Metrics(Names transports, std::string_view version)
    : series_(std::make_unique<Series>(transports, version)) {}

Metrics::~Metrics() = default;

void Metrics::OnPull(const absl::StatusOr<Report>& result) {
  series_->pulls.Add(OutcomeOf(result.status()));
  if (!result.ok()) return OnRefusal(result.status());
  const size_t transport = IndexOf(series_->transports, result->transport);
  const size_t mode = IndexOf(kModes, result->mode);
  if (transport == series_->transports.size() || mode == kModes.size()) return;
  const Series::Path& path = series_->paths[transport * kModes.size() + mode];
  path.seconds->Observe(result->seconds);
  path.bytes->Increment(result->bytes);
}

void Metrics::OnBorrow(const absl::Status& result) {
  series_->borrows.Add(OutcomeOf(result));
  OnRefusal(result);
}

void Metrics::OnRefusal(const absl::Status& status) {
  if (const auto reason = RefusalOf(status)) {
    series_->refusals.Add(kRefusalNames[static_cast<int>(*reason)]);
  }
}

void Metrics::OnOffer(OfferEnd end, double seconds) {
  series_->offers.Add(kOfferEnds[static_cast<int>(end)]);
  series_->offer_seconds.Observe(seconds);
}

void Metrics::OnServed(std::string_view transport, uint64_t bytes) {
  series_->served.Add(transport, bytes);
}

std::shared_ptr<void> Metrics::OnFallback(std::string_view transport) {
  series_->fallbacks.Add(transport);
  prometheus::Gauge* gauge =
      series_->on_fallback.at(IndexOf(series_->transports, transport));
  gauge->Increment();
  return {gauge, [](prometheus::Gauge* counted) { counted->Decrement(); }};
}

void Metrics::SetExpiry(absl::Time expiry) {
  series_->expiry.Set(absl::ToDoubleSeconds(expiry - absl::UnixEpoch()));
}

void Metrics::SetPools(int64_t pools, int64_t pages, int64_t pages_held) {
  series_->pools.Set(pools);
  series_->pool_pages.Set(pages);
  series_->pages_held.Set(pages_held);
}

std::string Metrics::Text(const Stats& stats, bool ready) {
  for (size_t i = 0; i < kHeld.size(); ++i) {
    series_->held[i]->Set(stats.at(kHeld[i].stat));
  }
  series_->ready.Set(ready);
  const int64_t dropped = DroppedLines();
  series_->dropped_lines.Increment(dropped -
                                   series_->counted_lines.exchange(dropped));
  return prometheus::TextSerializer().Serialize(series_->registry.Collect());
}

}  // namespace kvferry::telemetry
