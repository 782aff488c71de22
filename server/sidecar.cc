#include "server/sidecar.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/local/backend.h"
#include "agent/sidecar/socket.h"
#include "agent/telemetry/log.h"
#include "server/session.h"

namespace kvferry::server {
namespace {

using telemetry::Level;

constexpr int kMaxEngines = 256;
// For engines to say that they have stopped sending work. A frozen one cannot.
constexpr std::chrono::seconds kAnnounceTime{1};
constexpr std::chrono::milliseconds kBeat{20};

// Thread-safe.
class Sidecar {
 public:
  Sidecar(const AgentOptions& options, local::LocalBackend& agent)
      : options_(options),
        host_{agent, [this] { return Welcome(); },
              [this](Duration timeout) { return Drain(timeout); }} {}

  ~Sidecar() {
    for (const auto& session : Sessions()) session->Stop();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return running_ == 0; });
  }

  void Accept(File socket) {
    const std::lock_guard lock(mutex_);
    // Those just past the limit are told why.
    if (running_ >= 2 * kMaxEngines) return;
    const auto entry = sessions_.insert(
        sessions_.end(), std::make_shared<Session>(host_, std::move(socket)));
    const absl::Status started = UnlessShort([&] {
      StartThread("kvferry-engine", [this, session = *entry, entry]() mutable {
        std::exchange(session, nullptr)->Run();
        const std::lock_guard lock(mutex_);
        sessions_.erase(entry);
        --running_;
        changed_.notify_all();
      }).detach();
      return absl::OkStatus();
    });
    running_ += started.ok();
    if (started.ok()) return;
    (*entry)->Refuse(Annotate("the sidecar", started));
    sessions_.erase(entry);
  }

  // An engine hands out a ticket before the sidecar has read its offer. So the
  // engines stop first, and the agent only once it has all that they sent.
  bool Drain(Duration timeout) {
    std::call_once(announced_, [this] {
      draining_ = true;
      telemetry::Log(Level::kInfo, "draining");
      const auto sessions = Sessions();
      for (const auto& session : sessions) session->AnnounceDrain();
      const Time deadline = SteadyClock().Now() + kAnnounceTime;
      while (std::ranges::any_of(sessions, &Session::may_send_work) &&
             SteadyClock().Now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    return host_.agent.admission().Drain(timeout);
  }

 private:
  std::list<std::shared_ptr<Session>> Sessions() {
    const std::lock_guard lock(mutex_);
    return sessions_;
  }

  absl::StatusOr<wire::Welcome> Welcome() {
    if (Sessions().size() > kMaxEngines) {
      return Exhausted("the sidecar has its limit of ", kMaxEngines,
                       " engines; share one agent in each process");
    }
    wire::Welcome welcome;
    welcome.set_version(sidecar::kProtocolVersion);
    welcome.set_address(host_.agent.address());
    welcome.set_listen_address(host_.agent.listen_address());
    welcome.set_http_address(host_.agent.http_address());
    if (const auto& allowed = options_.allow_peers) {
      welcome.set_restricts_peers(true);
      welcome.mutable_allow_peers()->Add(allowed->begin(), allowed->end());
    }
    welcome.set_max_offers(options_.limits.offers);
    welcome.set_max_pulls(options_.limits.pulls);
    welcome.set_max_names(options_.limits.names);
    welcome.set_loopback_only(!options_.tls && !options_.insecure);
    welcome.set_draining(draining_);
    welcome.set_now(sidecar::Nanoseconds());
    return welcome;
  }

  const AgentOptions& options_;
  const Session::Host host_;
  std::once_flag announced_;
  std::atomic<bool> draining_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Session>> sessions_;
  int running_ = 0;
};

// Accepts an engine if one comes. True if `stop` was read.
bool Attend(Sidecar& sidecar, const File& listener, int stop,
            int milliseconds) {
  std::array<pollfd, 2> polled = {{{listener.fd(), POLLIN}, {stop, POLLIN}}};
  poll(polled.data(), polled.size(), milliseconds);
  if (polled[0].revents != 0) {
    File socket(accept4(listener.fd(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.open()) {
      sidecar.Accept(std::move(socket));
    } else {
      std::this_thread::sleep_for(kBeat);  // There may be no descriptor free.
    }
  }
  signalfd_siginfo signal;
  return polled[1].revents != 0 && read(stop, &signal, sizeof signal) >= 0;
}

}  // namespace

absl::Status Serve(const config::Config& config, int stop) {
  KVFERRY_ASSIGN_OR_RETURN(const File listener,
                           sidecar::Listen(config.socket, config.socket_mode));
  absl::Cleanup remove = [&] { unlink(config.socket.c_str()); };
  // Each engine keeps to these itself, so that it can refuse at once.
  AgentOptions options = config.agent;
  options.limits.offers = options.limits.pulls = options.limits.names =
      INT64_MAX;
  KVFERRY_ASSIGN_OR_RETURN(const auto agent,
                           local::LocalBackend::Start(options));
  Sidecar sidecar(config.agent, *agent);
  telemetry::Log(Level::kInfo, "kvferry ", Version(), " serves engines at ",
                 config.socket, " and peers at ", agent->address());
  while (!Attend(sidecar, listener, stop, -1)) {
  }
  const Time deadline = SteadyClock().Now() + Bounded(config.grace);
  while (!sidecar.Drain({})) {
    if (SteadyClock().Now() >= deadline ||
        Attend(sidecar, listener, stop, kBeat.count())) {
      Stats left = agent->GetStats();
      telemetry::Log(Level::kWarning, "stopping with ", left["offers"],
                     " offers and ", left["pulls"], " pulls under way");
      break;
    }
  }
  // First, so that the next sidecar need not wait for this one to wind down.
  std::move(remove).Invoke();
  return absl::OkStatus();
}

}  // namespace kvferry::server
