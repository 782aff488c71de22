#include "agent/api/tickets.h"

#include "agent/base/status.h"
#include "agent/core/pull.h"

namespace kvferry::api {
namespace {

// A scheduler renews the tickets of its whole queue at once.
constexpr size_t kMaxTicketsOfManyRequests = 1 << 16;

absl::StatusOr<core::Ticket> ParseTicket(std::string_view text,
                                         const config::DialPolicy& policy) {
  KVFERRY_ASSIGN_OR_RETURN(core::Ticket ticket, core::Ticket::Parse(text));
  KVFERRY_RETURN_IF_ERROR(policy.Check(ticket.origin.address));
  return ticket;
}

absl::Status CheckCount(size_t tickets, size_t most) {
  if (tickets <= most) return absl::OkStatus();
  return Exhausted("there are ", tickets, " tickets; one call takes at most ",
                   most);
}

}  // namespace

absl::StatusOr<std::vector<core::Ticket>> ParseTickets(
    std::span<const std::string> texts, const config::DialPolicy& policy) {
  if (texts.empty()) {
    return Invalid("there are no tickets; pass one for each prefill rank");
  }
  KVFERRY_RETURN_IF_ERROR(CheckCount(texts.size(), core::kMaxTickets));
  Sifted sifted = SiftTickets(texts, policy);
  KVFERRY_RETURN_IF_ERROR(sifted.status);
  return std::move(sifted.tickets);
}

Sifted SiftTickets(std::span<const std::string> texts,
                   const config::DialPolicy& policy) {
  Sifted sifted{.status = CheckCount(texts.size(), kMaxTicketsOfManyRequests)};
  if (!sifted.status.ok()) return sifted;
  for (const std::string& text : texts) {
    auto ticket = ParseTicket(text, policy);
    sifted.status.Update(ticket.status());
    if (ticket.ok()) sifted.tickets.push_back(*std::move(ticket));
  }
  return sifted;
}

}  // namespace kvferry::api
