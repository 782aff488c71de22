#include "agent/telemetry/http.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <list>
#include <vector>

#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"

namespace kvferry::telemetry {
namespace {

using namespace std::chrono_literals;

// They share the engine's limit on descriptors.
constexpr size_t kMaxClients = 64;
constexpr size_t kMaxRequestBytes = 16 << 10;
constexpr Duration kClientTime = 10s;
constexpr Duration kAskAgain = 2ms;
constexpr Duration kAcceptAgain = 100ms;

// One connection, which serves one request.
class Client {
 public:
  Client(int fd, Time now) : fd_(fd), deadline_(now + kClientTime) {}
  Client(const Client&) = delete;
  ~Client() {
    shutdown(fd_, SHUT_RDWR);  // A forked child may have a copy.
    close(fd_);
  }

  pollfd interest() const {
    if (state_ == State::kAsking) return {.fd = -1};
    return {fd_, state_ == State::kWriting ? short{POLLOUT} : short{POLLIN}};
  }

  Time due(Time now) const {
    return state_ == State::kAsking ? now + kAskAgain : deadline_;
  }

  // Does what it can without blocking. False once there is no more to do.
  bool Advance(const HttpServer::Handler& handler, Time now) {
    if (state_ == State::kReading && !Read(now)) return false;
    if (state_ == State::kAsking) {
      if (const auto response = handler(path_, asked_)) Answer(*response);
    }
    if (state_ == State::kWriting && !Write()) return false;
    // Closing with input unread would reset the connection, and lose the reply.
    if (state_ == State::kParting) {
      buffer_.clear();
      if (!Receive()) return false;
    }
    return now < deadline_;
  }

 private:
  enum class State { kReading, kAsking, kWriting, kParting };

  bool Receive() {
    std::array<char, 4096> block;
    const ssize_t got = recv(fd_, block.data(), block.size(), 0);
    if (got > 0) buffer_.append(block.data(), got);
    return got > 0 || (got < 0 && errno == EAGAIN);
  }

  bool Read(Time now) {
    if (!Receive()) return false;
    if (buffer_.size() > kMaxRequestBytes) {
      Answer({"431 Request Header Fields Too Large", "request too long\n"});
    } else if (!buffer_.empty() && (buffer_[0] < 'A' || buffer_[0] > 'Z')) {
      Answer({"400 Bad Request", "this port speaks plain HTTP\n"});
    } else if (buffer_.find("\n\r\n") != std::string::npos ||
               buffer_.find("\n\n") != std::string::npos) {
      Parse(now);
    }
    return true;
  }

  void Parse(Time now) {
    const std::vector<std::string> words =
        absl::StrSplit(buffer_.substr(0, buffer_.find('\n')), ' ');
    if (words.size() != 3 || !words[2].starts_with("HTTP/1.")) {
      return Answer({"400 Bad Request", "this port speaks HTTP/1\n"});
    }
    head_ = words[0] == "HEAD";
    if (words[0] != "GET" && !head_) {
      return Answer({"405 Method Not Allowed", "use GET\n"});
    }
    path_ = words[1].substr(0, words[1].find('?'));
    asked_ = now;
    state_ = State::kAsking;
  }

  void Answer(const HttpServer::Response& response) {
    buffer_ =
        Cat("HTTP/1.1 ", response.status, "\r\nContent-Type: ", response.type,
            "\r\nContent-Length: ", response.body.size(),
            "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
            head_ ? "" : response.body);
    state_ = State::kWriting;
  }

  bool Write() {
    const ssize_t sent =
        send(fd_, buffer_.data(), buffer_.size(), MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN;
    buffer_.erase(0, sent);
    if (buffer_.empty()) {
      shutdown(fd_, SHUT_WR);
      state_ = State::kParting;
    }
    return true;
  }

  const int fd_;
  const Time deadline_;
  State state_ = State::kReading;
  std::string buffer_;  // The request, and then what is unsent of the reply.
  std::string path_;
  bool head_ = false;
  Time asked_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const AddressRange& range, Handler handler) {
  KVFERRY_ASSIGN_OR_RETURN(Listener listener, Listener::Open(range));
  File stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.open()) return Exhausted(LastError(), "; raise `ulimit -n`");
  return std::make_unique<HttpServer>(std::move(listener), std::move(stop),
                                      std::move(handler));
}

HttpServer::HttpServer(Listener listener, File stop, Handler handler)
    : listener_(std::move(listener)),
      stop_(std::move(stop)),
      handler_(std::move(handler)),
      thread_(StartThread("kvferry-http", [this] { Run(); })) {}

HttpServer::~HttpServer() {
  eventfd_write(stop_.fd(), 1);
  thread_.join();
}

void HttpServer::Run() {
  const SteadyClock clock;
  std::list<Client> clients;
  bool accepting = true;
  while (true) {
    Time now = clock.Now();
    Time due = now + (accepting ? Duration(1h) : kAcceptAgain);
    std::vector<pollfd> watched = {{stop_.fd(), POLLIN},
                                   {accepting ? listener_.fd() : -1, POLLIN}};
    for (const Client& client : clients) {
      watched.push_back(client.interest());
      due = std::min(due, client.due(now));
    }
    poll(watched.data(), watched.size(),
         std::max(due - now, Duration(1ms)) / 1ms);
    if (watched[0].revents != 0) return;

    now = clock.Now();
    accepting = true;
    // One in each round, so that a client has many turns before it is dropped.
    if (watched[1].revents != 0) {
      const int fd = accept4(listener_.fd(), nullptr, nullptr,
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (fd >= 0) clients.emplace_back(fd, now);
      // With no descriptor free, the listener stays readable.
      accepting = fd >= 0 || errno == EAGAIN || errno == ECONNABORTED;
    }
    clients.remove_if(
        [&](Client& client) { return !client.Advance(handler_, now); });
    if (clients.size() > kMaxClients) clients.pop_front();
  }
}

}  // namespace kvferry::telemetry
