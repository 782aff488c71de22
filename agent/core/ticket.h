// Tickets and issuers. Both are secrets, and their formats are in
// docs/protocol.md.
#ifndef KVFERRY_AGENT_CORE_TICKET_H_
#define KVFERRY_AGENT_CORE_TICKET_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "agent/base/address.h"

namespace kvferry::core {

using Key = std::array<uint8_t, 16>;    // Names an offer.
using Proof = std::array<uint8_t, 12>;  // Shows that a pool issued a key.

// One pool of one run of an agent.
struct Origin {
  Address address;
  uint64_t incarnation = 0;
  uint32_t pool = 0;
};

// The top bits of a pool's number say which of its agent's GPUs it is on, so
// that a link can use the NICs nearest to that. Host pools count as on the
// first.
inline constexpr int kPlaceShift = 28;
inline constexpr int kPlaces = 16;
inline int PlaceOf(uint32_t pool) { return pool >> kPlaceShift; }

struct Ticket {
  static absl::StatusOr<Ticket> Parse(std::string_view text);
  std::string ToString() const;

  Origin origin;
  bool named = false;  // Its offer may be yet to come.
  Key key = {};
  Proof proof = {};
};

struct Issuer {
  static absl::StatusOr<Issuer> Parse(std::string_view text);
  std::string ToString() const;

  Ticket Named(std::string_view name) const;
  Ticket Unnamed(const Key& random) const;
  Proof Prove(const Key& key, bool named) const;

  Origin origin;
  std::array<uint8_t, 32> secret = {};
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_TICKET_H_
