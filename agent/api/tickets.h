// Checks the tickets that a call is given.
#ifndef KVFERRY_AGENT_API_TICKETS_H_
#define KVFERRY_AGENT_API_TICKETS_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/config/allow_list.h"
#include "agent/core/ticket.h"

namespace kvferry::api {

// For one request: all of them, or the first error. Each must point where
// `policy` lets this agent dial.
absl::StatusOr<std::vector<core::Ticket>> ParseTickets(
    std::span<const std::string> texts, const config::DialPolicy& policy);

// For many requests: those that are valid, and the first error.
struct Sifted {
  std::vector<core::Ticket> tickets;
  absl::Status status;
};
Sifted SiftTickets(std::span<const std::string> texts,
                   const config::DialPolicy& policy);

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_TICKETS_H_
