#include "agent/config/allow_list.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "agent/base/refusal.h"
#include "agent/base/status.h"

namespace kvferry::config {
namespace {

std::string_view WithoutRootDot(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return name;
}

}  // namespace

absl::StatusOr<AllowList> AllowList::Parse(
    std::span<const std::string> entries) {
  AllowList list;
  for (const std::string& entry : entries) {
    if (!list.Add(std::string(absl::StripAsciiWhitespace(entry)))) {
      return Invalid("allow_peers has \"", Printable(entry.substr(0, 300)),
                     "\"; write an address, a range such as 10.0.0.0/8, or a "
                     "name such as *.prefill.svc, with no port");
    }
  }
  return list;
}

bool AllowList::Add(const std::string& entry) {
  constexpr int kNoPort = 0;
  const bool any_below = entry.starts_with("*.");
  const size_t slash = entry.find('/');
  const auto address =
      Address::Parse(entry.substr(0, slash).substr(any_below ? 2 : 0), kNoPort);
  if (!address.ok() || address->port != kNoPort) return false;
  const std::optional<Ip> ip = address->ip();
  if (!ip) {
    names_.push_back(Cat(any_below ? "." : "", WithoutRootDot(address->host)));
    return slash == std::string::npos && !address->host.starts_with('.');
  }
  const int width = ip->v4() ? 32 : 128;
  int bits = width;
  if (slash != std::string::npos &&
      !absl::SimpleAtoi(entry.substr(slash + 1), &bits)) {
    return false;
  }
  if (any_below || bits < 0 || bits > width) return false;
  ranges_.push_back({*ip, 128 - width + bits});
  return true;
}

bool AllowList::Allows(const Address& address) const {
  if (const std::optional<Ip> ip = address.ip()) {
    return std::any_of(ranges_.begin(), ranges_.end(), [&](const Range& range) {
      bool inside = ip->v4() == range.ip.v4();
      for (int bit = 0; bit < range.bits; ++bit) {
        const int differing = ip->bytes[bit / 8] ^ range.ip.bytes[bit / 8];
        inside &= (differing & (0x80 >> bit % 8)) == 0;
      }
      return inside;
    });
  }
  const std::string_view host = WithoutRootDot(address.host);
  return std::any_of(names_.begin(), names_.end(), [&](const auto& name) {
    return name.starts_with('.') ? host.ends_with(name) : host == name;
  });
}

absl::Status DialPolicy::Check(const Address& address) const {
  const auto denied = [&](std::string_view why) {
    return Because(
        Refusal::kAllowPeers,
        absl::PermissionDeniedError(Cat("the ticket or the lookup points to ",
                                        address.ToString(), why)));
  };
  if (allowed && !allowed->Allows(address)) {
    return denied(", which is not in this agent's allow_peers");
  }
  if (beyond_loopback || address.loopback()) return absl::OkStatus();
  return denied(
      ", beyond loopback; give this agent `tls` too, or `insecure` on a "
      "network that you trust");
}

}  // namespace kvferry::config
