// Where an agent may dial. A ticket can come from a request's body.
#ifndef KVFERRY_AGENT_CONFIG_ALLOW_LIST_H_
#define KVFERRY_AGENT_CONFIG_ALLOW_LIST_H_

#include <span>
#include <string>
#include <vector>

#include <optional>
#include "absl/status/statusor.h"
#include "agent/base/address.h"

namespace kvferry::config {

// An address in a ticket must be in a range, and a name must match a name.
// Names are never resolved to decide, so DNS cannot widen the list.
class AllowList {
 public:
  // Takes "10.0.0.7", "10.0.0.0/8", "fd00::/8", "name" and "*.name".
  static absl::StatusOr<AllowList> Parse(std::span<const std::string> entries);

  bool Allows(const Address& address) const;

 private:
  struct Range {
    Ip ip;
    int bits;
  };

  bool Add(const std::string& entry);

  std::vector<Range> ranges_;
  std::vector<std::string> names_;  // A leading dot stands for "*.".
};

struct DialPolicy {
  // kPermissionDenied for the address of a ticket that must not be followed.
  absl::Status Check(const Address& address) const;

  std::optional<AllowList> allowed;
  // Only an agent with TLS, or one that was told to trust its network.
  bool beyond_loopback = false;
};

}  // namespace kvferry::config

#endif  // KVFERRY_AGENT_CONFIG_ALLOW_LIST_H_
