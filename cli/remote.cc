#include "cli/remote.h"

#include <google/protobuf/message_lite.h>

#include <array>
#include <cmath>

#include "absl/strings/match.h"
#include "agent/base/status.h"
#include "agent/transport/grpc/control_plane.h"
#include "trial/rig/channel.h"

namespace kvferry::cli {
namespace {

constexpr int kUsualPort = 7400;
constexpr double kMaxSeconds = 3600;

constexpr char kSilent[] =
    "it takes connections but does not answer, so its process is frozen or its "
    "loop is stuck; see its /healthz, or raise --timeout";

std::string WhyNotPlain(const trial::Socket& socket, bool silent) {
  constexpr std::string_view kPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
  constexpr char kSettingsFrame = 4;
  constexpr char kTlsAlert = 21;
  std::array<char, 5> head = {};
  absl::Status status = socket.SendAll(std::as_bytes(std::span(kPreface)));
  status.Update(socket.ReceiveAll(std::as_writable_bytes(std::span(head))));
  if (std::string_view(head.data(), head.size()) == "HTTP/") {
    return "that is an HTTP port; give the agent's `listen` port, not `http`";
  }
  if (silent) return kSilent;
  if (!status.ok() || head[0] == kTlsAlert) {
    return "it hangs up on plain text, as an agent with TLS does; pass "
           "--tls-cert, --tls-key and --tls-ca. If it is `kvferry bench "
           "--listen`, that is no agent: run `kvferry serve` there";
  }
  return head[3] == kSettingsFrame ? ""
                                   : "the server there is no kvferry agent";
}

std::string WhyNotTls(trial::Socket socket, const Remote& remote, bool silent) {
  const Tls& tls = *remote.tls;
  const std::string name =
      tls.server_name.empty() ? remote.address.host : tls.server_name;
  const absl::Status status =
      trial::Channel(std::move(socket)).Secure(tls, name);
  if (silent) return kSilent;
  if (status.ok()) {
    return "its TLS certificate is good, but it turns this one away; use a "
           "certificate for clients that its `ca` signed, and that has not "
           "expired";
  }
  // These are OpenSSL's words.
  const auto says = [&](const char* word) {
    return absl::StrContains(status.message(), word);
  };
  return Cat(status.message(), "; ",
             says("mismatch")
                 ? Cat("its certificate does not name ", Printable(name),
                       ", so pass --tls-server-name with a name that it has")
             : says("expired") || says("not yet valid")
                 ? "renew its certificate, or set the clocks right"
             : says("certificate")
                 ? "pass the authority that signed its certificate as --tls-ca"
                 : "if it does not use TLS, pass --insecure in place of the "
                   "files");
}

// Empty where a look at the port tells nothing more.
std::string WhyNot(const Remote& remote, bool silent) {
  auto socket = trial::Socket::Connect(remote.address);
  if (!socket.ok()) {
    return Cat(socket.status().message(),
               "; check the address, the agent's `listen`, and any firewall "
               "or NetworkPolicy between the two");
  }
  socket->SetTimeout(silent ? 1 : std::ceil(Seconds(remote.timeout)));
  return remote.tls ? WhyNotTls(*std::move(socket), remote, silent)
                    : WhyNotPlain(*socket, silent);
}

}  // namespace

absl::StatusOr<Duration> TimeoutOf(double seconds) {
  if (!(seconds > 0 && seconds <= kMaxSeconds)) {
    return Invalid("--timeout is ", seconds,
                   "; give seconds, above 0 and up to ", kMaxSeconds);
  }
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(seconds));
}

absl::StatusOr<Remote> Remote::From(const std::string& address,
                                    std::optional<Tls> tls, Duration timeout) {
  // Its error would quote the text.
  if (absl::StrContains(address, "kvf1/") ||
      absl::StrContains(address, "kvi1/")) {
    return Invalid(
        "that is a ticket or an issuer, which is a secret; give "
        "only the HOST:PORT between its slashes");
  }
  KVFERRY_ASSIGN_OR_RETURN(Address parsed, Address::Parse(address, kUsualPort));
  return Remote{std::move(parsed), std::move(tls), timeout};
}

absl::Status Remote::Ask(const char* method,
                         google::protobuf::MessageLite& answer) const {
  const auto bytes = transport::Query(address, tls, method, timeout);
  if (bytes.ok() && answer.ParseFromString(*bytes)) return absl::OkStatus();
  const absl::Status& status = bytes.status();
  if (absl::IsInvalidArgument(status)) return status;
  std::string why;
  if (bytes.ok() || absl::IsUnimplemented(status)) {
    why =
        "the server there is no kvferry agent, or one too old for this "
        "command";
  } else if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
    why = WhyNot(*this, absl::IsDeadlineExceeded(status));
  }
  return Unavailable("no answer from ", address.ToString(), ": ",
                     why.empty() ? Cat(status.message()) : why);
}

}  // namespace kvferry::cli
