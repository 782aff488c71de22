// Answers GET and HEAD, for probes and scrapes.
//
// prometheus-cpp's own server gives each client a thread, so a few silent ones
// would starve a probe. Here one thread waits on all clients at once, and the
// oldest makes way for a newcomer.
#ifndef KVFERRY_AGENT_TELEMETRY_HTTP_H_
#define KVFERRY_AGENT_TELEMETRY_HTTP_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "agent/base/clock.h"
#include "agent/base/listener.h"

namespace kvferry::telemetry {

class HttpServer {
 public:
  struct Response {
    std::string_view status;  // Such as "200 OK".
    std::string body;
    std::string_view type = "text/plain; charset=utf-8";
  };
  // Runs on the server's thread, and must not block. If it has no answer yet,
  // it is called again in a moment, with the same time of asking.
  using Handler =
      std::function<std::optional<Response>(std::string_view path, Time asked)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const AddressRange& range, Handler handler);

  HttpServer(Listener listener, File stop, Handler handler);
  // Drops every client at once.
  ~HttpServer();

  int port() const { return listener_.port(); }

 private:
  void Run();

  const Listener listener_;
  const File stop_;
  const Handler handler_;
  std::thread thread_;
};

}  // namespace kvferry::telemetry

#endif  // KVFERRY_AGENT_TELEMETRY_HTTP_H_
