#include "agent/transport/grpc/acceptor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/telemetry/log.h"

namespace kvferry::transport {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxNewcomers = 64;
constexpr Duration kProbation = 20s;
// With no room for another, one this old makes way: soon if it has sent
// nothing, and later if it is in the middle of a handshake.
constexpr Duration kSilentGrace = 100ms;
constexpr Duration kHandshakeGrace = 3s;
constexpr Duration kRest = 20ms;

}  // namespace

Acceptor::Acceptor(Listener listener, Handlers handlers)
    : listener_(std::move(listener)),
      handlers_(std::move(handlers)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_(StartThread("kvferry-accept", [this] { Run(); })) {}

Acceptor::~Acceptor() {
  stopping_ = true;
  eventfd_write(wake_.fd(), 1);
  thread_.join();
}

void Acceptor::EndProbation(const Address& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(
      newcomers_, peer.ToString(),
      [](const Newcomer& each) { return each.peer.ToString(); });
  if (found == newcomers_.end()) return;
  found->over = true;
  eventfd_write(wake_.fd(), 1);
}

absl::Status Acceptor::health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

void Acceptor::Run() {
  const SteadyClock clock;
  Time next_second = clock.Now() + 1s;
  bool accepting = true;
  while (!stopping_) {
    std::vector<pollfd> watched = {{wake_.fd(), POLLIN},
                                   {accepting ? listener_.fd() : -1, POLLIN}};
    for (const Newcomer& newcomer : newcomers_) {
      watched.push_back({newcomer.socket.fd(), newcomer.handed_over
                                                   ? short{POLLRDHUP}
                                                   : short{POLLIN}});
    }
    const bool idle =
        newcomers_.empty() && !handlers_.each_second && wake_.open();
    poll(watched.data(), watched.size(),
         !accepting ? kRest / 1ms
         : idle     ? -1
                    : 1000);
    eventfd_t ignored;
    eventfd_read(wake_.fd(), &ignored);

    const Time now = clock.Now();
    if (handlers_.each_second && now >= next_second) {
      next_second = now + 900ms;
      handlers_.each_second();
    }
    const std::lock_guard lock(mutex_);
    auto polled = watched.begin() + 2;
    for (Newcomer& newcomer : newcomers_)
      Attend(newcomer, (polled++)->revents != 0, now);
    newcomers_.remove_if([](const Newcomer& each) { return each.over; });
    if (!accepting || watched[1].revents != 0) accepting = Accept(now);
  }
}

void Acceptor::Attend(Newcomer& newcomer, bool has_news, Time now) const {
  const int fd = newcomer.socket.fd();
  if (newcomer.over) return;
  if (has_news && !newcomer.handed_over) {
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    newcomer.handed_over = copy >= 0;
    // HTTP/2 starts with 'P', and TLS with 22.
    char first = 0;
    const bool lane = recv(fd, &first, 1, MSG_PEEK) == 1 && first == 'K';
    if (copy >= 0)
      return lane ? handlers_.lane(File(copy), newcomer.peer)
                  : handlers_.connection(copy);
  }
  newcomer.over = has_news || now - newcomer.accepted > kProbation;
  if (newcomer.over && !has_news) shutdown(fd, SHUT_RDWR);
}

bool Acceptor::Accept(Time now) {
  if (newcomers_.size() >= kMaxNewcomers && !MakeRoom(now)) return false;
  // Each newcomer may yet take a second descriptor.
  absl::Status health = CheckRoomForFiles(
      2 + std::ranges::count(newcomers_, false, &Newcomer::handed_over));
  if (!health.ok() && MakeRoom(now)) return true;
  sockaddr_storage peer = {};
  socklen_t size = sizeof peer;
  File socket(health.ok()
                  ? accept4(listener_.fd(), reinterpret_cast<sockaddr*>(&peer),
                            &size, SOCK_CLOEXEC | SOCK_NONBLOCK)
                  : -1);
  if (health.ok() && !socket.open() && errno != EAGAIN &&
      errno != ECONNABORTED) {
    health = Exhausted(LastError());
  }
  health = Annotate("cannot accept connections", health);
  if (!health.ok() && health_.ok()) {
    telemetry::Log(telemetry::Level::kWarning, health.message());
  }
  health_ = health;
  if (socket.open()) {
    const int on = 1;
    setsockopt(socket.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    newcomers_.push_back({std::move(socket), Address::Of(peer), now});
  }
  return health.ok();
}

bool Acceptor::MakeRoom(Time now) {
  const auto oldest =
      std::ranges::find_if(newcomers_, [&](const Newcomer& each) {
        return now - each.accepted >
               (each.handed_over ? kHandshakeGrace : kSilentGrace);
      });
  if (oldest == newcomers_.end()) return false;
  shutdown(oldest->socket.fd(), SHUT_RDWR);
  newcomers_.erase(oldest);
  return true;
}

}  // namespace kvferry::transport
