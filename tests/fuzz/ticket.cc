// The input is a ticket, an issuer or an address.
#include "agent/core/ticket.h"

#include "tests/core/test_pool.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace kvferry::fuzz {
namespace {

using test::Require;

template <typename T>
bool ParsesAndPrints(std::string_view input) {
  const auto parsed = T::Parse(input);
  CheckShowable(parsed.status());
  if (!parsed.ok()) return false;
  const std::string text = parsed->ToString();
  const auto again = T::Parse(text);
  Require(again.ok() && again->ToString() == text, "it parses as it prints");
  return true;
}

bool RunTicket(std::string_view input) {
  // The checksum stops nearly every change, so also put the input inside one.
  if (ParsesAndPrints<Address>(input)) {
    const core::Issuer issuer{{*Address::Parse(input)}};
    Require(ParsesAndPrints<core::Issuer>(issuer.ToString()) &&
                ParsesAndPrints<core::Ticket>(issuer.Named(input).ToString()),
            "any address fits in a ticket");
    return true;
  }
  return ParsesAndPrints<core::Ticket>(input) ||
         ParsesAndPrints<core::Issuer>(input);
}

std::vector<std::string> TicketSeeds() {
  std::vector<std::string> seeds;
  for (const char* address : {"10.0.0.7:7400", "[fd00::1]:1", "Pod.svc:80"}) {
    const core::Issuer issuer{{*Address::Parse(address), 1, 2}};
    seeds.insert(seeds.end(),
                 {address, issuer.ToString(), issuer.Named("a").ToString(),
                  issuer.Unnamed({3}).ToString()});
  }
  return seeds;
}

}  // namespace

const Target kTicket = {"ticket", RunTicket, TicketSeeds};

}  // namespace kvferry::fuzz
