#include "agent/base/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>

#include "agent/base/status.h"

namespace kvferry {

absl::StatusOr<Resolved> Resolve(const Address& address) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(
          address.host.c_str(), Cat(address.port).c_str(), &hints, &found)) {
    return Unavailable(gai_strerror(error));
  }
  return Resolved(found, freeaddrinfo);
}

absl::StatusOr<Listener> Listener::Open(const Address& address) {
  const auto failure = [&](const std::string& why) {
    return Unavailable("cannot listen on ", address.ToString(), ": ", why);
  };
  const auto resolved = Resolve(address);
  if (!resolved.ok()) return failure(Cat(resolved.status().message()));
  std::string why;
  for (const addrinfo* found = resolved->get(); found != nullptr;
       found = found->ai_next) {
    Listener listener(socket(found->ai_family,
                             SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int fd = listener.fd();
    const int on = 1;
    const int off = 0;
    if (fd >= 0) {
      setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
      if (bind(fd, found->ai_addr, found->ai_addrlen) == 0 &&
          listen(fd, SOMAXCONN) == 0) {
        return listener;
      }
    }
    if (errno == EADDRINUSE) return absl::AlreadyExistsError("it is in use");
    why =
        errno == EADDRNOTAVAIL ? "the address is not this host's" : LastError();
  }
  return failure(why);
}

Listener::~Listener() {
  // Frees the port even where a forked child has a copy of the descriptor.
  if (file_.open()) shutdown(fd(), SHUT_RDWR);
}

int Listener::port() const {
  sockaddr_in6 address = {};  // The port has the same place in both families.
  socklen_t length = sizeof address;
  getsockname(fd(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin6_port);
}

absl::StatusOr<Listener> Listener::Open(const AddressRange& range) {
  const auto [first, last] = range.ports;
  // Two processes that try a port at the same moment can both be refused it.
  for (int pass = 0; pass < 2; ++pass) {
    for (int port = first; port <= last; ++port) {
      auto listener = Open(Address{range.host, port});
      if (!absl::IsAlreadyExists(listener.status())) return listener;
    }
  }
  return Unavailable("cannot listen on ", range.ToString(), ": ",
                     first == last
                         ? "the port is in use; port 0 picks a free one, and a "
                           "range such as 7400-7407 the first that is free"
                         : "every port is in use; widen the range");
}

}  // namespace kvferry
