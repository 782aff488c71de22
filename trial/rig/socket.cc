#include "trial/rig/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "agent/base/listener.h"
#include "agent/base/status.h"

namespace kvferry::trial {
namespace {

constexpr int kConnectSeconds = 10;

void Enable(int fd, int level, int option) {
  const int on = 1;
  setsockopt(fd, level, option, &on, sizeof on);
}

// Tries each of the name's addresses until `use` succeeds on one.
absl::StatusOr<Socket> Open(const char* verb, const Address& address,
                            bool (*use)(const Socket&, const addrinfo&)) {
  const auto failure = [&](const std::string& why) {
    return Unavailable("cannot ", verb, " ", address.ToString(), ": ", why);
  };
  const auto resolved = Resolve(address);
  if (!resolved.ok()) return failure(Cat(resolved.status().message()));
  std::string why;
  for (const addrinfo* found = resolved->get(); found != nullptr;
       found = found->ai_next) {
    Socket made(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    // Accepted sockets inherit these.
    Enable(made.fd(), IPPROTO_TCP, TCP_NODELAY);
    Enable(made.fd(), SOL_SOCKET, SO_KEEPALIVE);
    if (made.fd() >= 0 && use(made, *found)) return made;
    why = errno == EINPROGRESS ? "no answer" : LastError();
  }
  return failure(why);
}

}  // namespace

absl::StatusOr<Socket> Socket::Listen(const Address& address) {
  return Open("listen on", address, [](const Socket& s, const addrinfo& a) {
    Enable(s.fd(), SOL_SOCKET, SO_REUSEADDR);
    return bind(s.fd(), a.ai_addr, a.ai_addrlen) == 0 &&
           listen(s.fd(), SOMAXCONN) == 0;
  });
}

absl::StatusOr<Socket> Socket::ListenOnFirstFree(const AddressRange& range) {
  for (Address address = range.first();; ++address.port) {
    auto socket = Listen(address);
    if (socket.ok() || address.port == range.ports.last) return socket;
  }
}

absl::StatusOr<Socket> Socket::Connect(const Address& address) {
  return Open("connect to", address, [](const Socket& s, const addrinfo& a) {
    s.SetTimeout(kConnectSeconds);
    return connect(s.fd(), a.ai_addr, a.ai_addrlen) == 0;
  });
}

absl::StatusOr<std::pair<Socket, Socket>> Socket::Pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SocketError(-1);
  }
  return std::pair(Socket(ends[0]), Socket(ends[1]));
}

absl::StatusOr<Socket> Socket::Accept() const {
  const int accepted =
      TEMP_FAILURE_RETRY(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (accepted < 0) return SocketError(accepted);
  return Socket(accepted);
}

Address Socket::Local() const {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(fd(), address, &length) != 0 ||
      storage.ss_family == AF_UNIX ||
      getnameinfo(address, length, host.data(), host.size(), port.data(),
                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {"127.0.0.1"};
  }
  // An IPv4 peer of a socket that listens on "::".
  const std::string_view mapped = "::ffff:";
  const bool four = std::string_view(host.data()).starts_with(mapped);
  return {host.data() + (four ? mapped.size() : 0), std::stoi(port.data())};
}

void Socket::SetTimeout(int seconds) const {
  const timeval limit = {.tv_sec = seconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(fd(), SOL_SOCKET, option, &limit, sizeof limit);
  }
}

absl::Status Socket::SendAll(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent <= 0) return SocketError(sent);
    bytes = bytes.subspan(sent);
  }
  return absl::OkStatus();
}

absl::Status Socket::ReceiveAll(std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(recv(fd(), bytes.data(), bytes.size(), 0));
    if (got <= 0) return SocketError(got);
    bytes = bytes.subspan(got);
  }
  return absl::OkStatus();
}

absl::Status SocketError(ssize_t result) {
  if (result == 0) return Unavailable("the connection was closed");
  return Unavailable(errno == EAGAIN ? "no answer in time" : LastError());
}

}  // namespace kvferry::trial
