// Starts and ends attached agents.
#include "agent/sidecar/backend.h"
#include "agent/api/tickets.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/sidecar/attachment.h"
#include "agent/sidecar/socket.h"

namespace kvferry::sidecar {
namespace {

constexpr std::chrono::seconds kStatsTime{1};

// Sends the tickets that are valid, and returns the first error.
absl::Status SendTickets(Attachment& attachment, api::Tickets texts,
                         wire::Command& command, wire::Tickets& message) {
  KVFERRY_RETURN_IF_ERROR(attachment.admission.CheckOpen());
  const api::Sifted sifted = api::SiftTickets(texts, attachment.terms().dial);
  for (const core::Ticket& ticket : sifted.tickets) {
    message.add_tickets(ticket.ToString());
  }
  if (!sifted.tickets.empty()) {
    KVFERRY_RETURN_IF_ERROR(attachment.client.Send(command));
  }
  return sifted.status;
}

void KeepForEver(const std::shared_ptr<Attachment>& attachment) {
  static auto* const kept = new std::vector<std::shared_ptr<Attachment>>;
  kept->push_back(attachment);
}

}  // namespace

absl::StatusOr<std::shared_ptr<api::Backend>> SidecarBackend::Start(
    const AgentOptions& options) {
  if (options != AgentOptions{.sidecar = options.sidecar,
                              .sidecar_user = options.sidecar_user}) {
    return Invalid(
        "sidecar goes with no other option: the sidecar has the ports, "
        "certificates and limits, so give them to `kvferry serve`");
  }
  KVFERRY_ASSIGN_OR_RETURN(const auto user, FindUser(options.sidecar_user));
  auto attachment = std::make_shared<Attachment>(options.sidecar, user);
  KVFERRY_RETURN_IF_ERROR(attachment->Start());
  return std::make_shared<SidecarBackend>(std::move(attachment));
}

SidecarBackend::~SidecarBackend() {
  if (fork_guard().forked()) {
    // Its thread is not here to be joined, and its socket is the parent's.
    KeepForEver(attachment_);
  } else if (attachment_->client.OnThread()) {
    // The last offer or pull has ended, and the thread cannot wait for itself.
    const absl::Status started = UnlessShort([this] {
      StartThread("kvferry-close", [attachment = attachment_] {
        attachment->Close();
      }).detach();
      return absl::OkStatus();
    });
    if (!started.ok()) KeepForEver(attachment_);
  } else {
    attachment_->Close();
  }
}

const api::ForkGuard& SidecarBackend::fork_guard() const {
  return attachment_->fork_guard;
}

api::Admission& SidecarBackend::admission() { return attachment_->admission; }

const std::shared_ptr<api::Completions>& SidecarBackend::completions() {
  return attachment_->completions;
}

const std::string& SidecarBackend::address() const {
  return attachment_->terms().welcome.address();
}

const std::string& SidecarBackend::listen_address() const {
  return attachment_->terms().welcome.listen_address();
}

const std::string& SidecarBackend::http_address() const {
  return attachment_->terms().welcome.http_address();
}

absl::Status SidecarBackend::Renew(api::Tickets tickets) {
  wire::Command command;
  return SendTickets(*attachment_, tickets, command, *command.mutable_renew());
}

absl::Status SidecarBackend::Release(api::Tickets tickets, int rank,
                                     int ranks) {
  wire::Command command;
  wire::Tickets& release = *command.mutable_release();
  release.set_rank(rank);
  release.set_ranks(ranks);
  return SendTickets(*attachment_, tickets, command, release);
}

absl::StatusOr<std::string> SidecarBackend::Lookup(
    const std::string& address, const std::string& label, Duration timeout,
    const Interrupted& interrupted) {
  wire::Command command;
  command.mutable_lookup()->set_address(address);
  command.mutable_lookup()->set_label(label);
  command.mutable_lookup()->set_timeout(timeout.count());
  KVFERRY_ASSIGN_OR_RETURN(
      const auto reply,
      attachment_->Ask(command, timeout + kStatsTime, interrupted));
  return reply.event.issuer();
}

absl::Status SidecarBackend::CheckPeer(const Address& peer) const {
  return attachment_->terms().dial.Check(peer);
}

Stats SidecarBackend::GetStats() {
  Stats stats = attachment_->counters.Snapshot();
  if (fork_guard().forked()) return stats;
  wire::Command command;
  command.mutable_stats();
  if (const auto reply = attachment_->Ask(command, kStatsTime); reply.ok()) {
    for (const auto& [name, value] : reply->event.stats().values()) {
      stats[name] = value;
    }
  }
  return stats;
}

std::string SidecarBackend::Metrics() {
  if (fork_guard().forked()) return "";
  wire::Command command;
  command.mutable_metrics();
  const auto reply = attachment_->Ask(command, kStatsTime);
  return reply.ok() ? reply->event.metrics() : "";
}

void SidecarBackend::Close() {
  if (!fork_guard().forked()) attachment_->Close();
}

}  // namespace kvferry::sidecar
