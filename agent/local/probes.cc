#include "agent/local/probes.h"

#include <atomic>

#include "agent/local/local_agent.h"

namespace kvferry::local {
namespace {

using Response = telemetry::HttpServer::Response;

constexpr std::chrono::seconds kStuckAfter{3};

// Asks the loop for signs of life, one at a time, so that probes do not pile up
// tasks on a loop that is stuck.
class Pulse : public std::enable_shared_from_this<Pulse> {
 public:
  explicit Pulse(Loop& loop) : loop_(loop) {}

  // Whether the loop has run since then. Nothing while it is too early to say.
  std::optional<bool> AliveSince(Time asked) {
    if (beat_.load() >= asked) return true;
    const Time now = loop_.clock().Now();
    if (beat_.load() >= sent_) {
      sent_ = now;
      loop_.Post([self = shared_from_this()] {
        self->beat_ = self->loop_.clock().Now();
      });
    }
    if (now - sent_ > kStuckAfter) return false;
    return std::nullopt;
  }

 private:
  Loop& loop_;
  Time sent_;  // For the asking thread.
  std::atomic<Time> beat_;
};

std::optional<Response> Respond(LocalAgent& local, Pulse& pulse,
                                std::string_view path, Time asked) {
  constexpr std::string_view kOk = "200 OK";
  constexpr std::string_view kFailing = "503 Service Unavailable";
  if (path == "/metrics") {
    local.metrics().SetExpiry(local.network().control().expiry());
    return Response{kOk, local.MetricsNow(),
                    "text/plain; version=0.0.4; charset=utf-8"};
  }
  if (path != "/healthz" && path != "/readyz") {
    return Response{"404 Not Found", "try /metrics, /healthz or /readyz\n"};
  }
  if (path == "/readyz" && !local.admission().ready()) {
    return Response{kFailing, "draining\n"};
  }
  if (const absl::Status health = local.network().control().health();
      path == "/readyz" && !health.ok()) {
    return Response{kFailing, Cat(health.message(), "\n")};
  }
  const std::optional<bool> alive = pulse.AliveSince(asked);
  if (!alive) return std::nullopt;
  return *alive ? Response{kOk, "ok\n"}
                : Response{kFailing, "the agent's loop is stuck\n"};
}

}  // namespace

absl::StatusOr<std::unique_ptr<telemetry::HttpServer>> ServeProbes(
    LocalAgent& local, const AddressRange& range) {
  return telemetry::HttpServer::Start(
      range, [&local, pulse = std::make_shared<Pulse>(local.loop())](
                 std::string_view path, Time asked) {
        return Respond(local, *pulse, path, asked);
      });
}

}  // namespace kvferry::local
