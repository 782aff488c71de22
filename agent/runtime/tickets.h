// Checks the tickets that a call is given.
#ifndef KVFERRY_AGENT_RUNTIME_TICKETS_H_
#define KVFERRY_AGENT_RUNTIME_TICKETS_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/control/allow_list.h"
#include "agent/core/ticket.h"

namespace kvferry::runtime {

// For one request: all of them, or the first error. Each must point where
// `policy` lets this agent dial.
absl::StatusOr<std::vector<core::Ticket>> ParseTickets(
    std::span<const std::string> texts, const control::DialPolicy& policy);

// For many requests: those that are valid, and the first error.
struct Sifted {
  std::vector<core::Ticket> tickets;
  absl::Status status;
};
Sifted SiftTickets(std::span<const std::string> texts,
                   const control::DialPolicy& policy);

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_TICKETS_H_
