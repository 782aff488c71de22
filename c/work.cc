// The C interface's offers and pulls.
#include "c/boundary.h"

namespace kvferry::c {
namespace {

constexpr auto kOffers = &Registry::offers;
constexpr auto kTransfers = &Registry::transfers;

absl::StatusOr<Offer> MakeOffer(const Pool& pool,
                                const kvferry_offer_options* given) {
  KVFERRY_RETURN_IF_ERROR(CheckStruct(given, "options"));
  OfferOptions options{.tokens = given->tokens,
                       .first_token = given->first_token,
                       .tag = Text(given->tag),
                       .stream = StreamOf(given->stream),
                       .label = Text(given->label)};
  KVFERRY_ASSIGN_OR_RETURN(options.pages,
                           Array(given->pages, given->page_count, "pages"));
  if (given->lease != 0) options.lease = absl::Seconds(given->lease);
  if (given->name != nullptr) options.name = given->name;
  if (given->ready_layers != nullptr)
    options.ready_layers = *given->ready_layers;
  if (given->ready_tokens != nullptr)
    options.ready_tokens = *given->ready_tokens;
  return pool.Offer(options);
}

absl::StatusOr<Transfer> StartPull(const Pool& pool,
                                   const kvferry_pull_options* given) {
  KVFERRY_RETURN_IF_ERROR(CheckStruct(given, "options"));
  if (given->reserved != 0) return Invalid("options.reserved must be 0");
  PullOptions options{.first_token = given->first_token,
                      .skip_tokens = given->skip_tokens,
                      .tag = Text(given->tag),
                      .lossy = given->lossy != 0,
                      .verify = given->verify != 0,
                      .keep = given->keep != 0,
                      .stream = StreamOf(given->stream),
                      .label = Text(given->label)};
  KVFERRY_ASSIGN_OR_RETURN(options.pages,
                           Array(given->pages, given->page_count, "pages"));
  if (given->tokens != 0) options.tokens = given->tokens;
  if (given->timeout != 0) options.timeout = Timeout(given->timeout);
  KVFERRY_ASSIGN_OR_RETURN(const auto tickets,
                           Tickets(given->tickets, given->ticket_count));
  return pool.Pull(tickets, options);
}

}  // namespace

extern "C" {

int kvferry_pool_offer(kvferry_pool pool, const kvferry_offer_options* options,
                       kvferry_offer* offer, kvferry_error* error) {
  return With(
      &Registry::pools, pool.id, error, [&](const Pool& self) -> absl::Status {
        KVFERRY_RETURN_IF_ERROR(Need(offer, "offer"));
        KVFERRY_ASSIGN_OR_RETURN(const Offer made, MakeOffer(self, options));
        offer->id = Known().offers.Add(made.id(), made);
        return absl::OkStatus();
      });
}

int kvferry_offer_ticket(kvferry_offer offer, kvferry_text* ticket,
                         kvferry_error* error) {
  return With(kOffers, offer.id, error, [&](const Offer& self) {
    return Put(self.ticket(), ticket, "ticket");
  });
}

int kvferry_ticket(const char* issuer, const char* name, kvferry_text* ticket,
                   kvferry_error* error) {
  return Guarded(error, [&] {
    const auto made = Ticket(Text(issuer), Text(name));
    return made.ok() ? Put(*made, ticket, "ticket") : made.status();
  });
}

int kvferry_offer_mark_ready(kvferry_offer offer, int32_t layers, void* stream,
                             kvferry_error* error) {
  return With(kOffers, offer.id, error, [&](const Offer& self) {
    return self.MarkReady(layers, StreamOf(stream));
  });
}

int kvferry_offer_extend(kvferry_offer offer, const int64_t* pages,
                         size_t page_count, int64_t ready_tokens, void* stream,
                         kvferry_error* error) {
  return With(kOffers, offer.id, error, [&](const Offer& self) {
    const auto table = Array(pages, page_count, "pages");
    return table.ok() ? self.Extend(*table, ready_tokens, StreamOf(stream))
                      : table.status();
  });
}

int kvferry_offer_progress(kvferry_offer offer, int32_t* claimed,
                           int32_t* delivered, kvferry_error* error) {
  return With(kOffers, offer.id, error, [&](const Offer& self) {
    if (claimed != nullptr) *claimed = self.Claimed() ? 1 : 0;
    if (delivered != nullptr) *delivered = self.Delivered() ? 1 : 0;
    return self.CheckProcess();
  });
}

int kvferry_offer_wait(kvferry_offer offer, double timeout, int32_t* end,
                       kvferry_error* error) {
  static_assert(static_cast<int>(OfferEnd::kExpired) == KVFERRY_EXPIRED &&
                static_cast<int>(OfferEnd::kRevoked) == KVFERRY_REVOKED);
  return With(kOffers, offer.id, error, [&](const Offer& self) -> absl::Status {
    KVFERRY_RETURN_IF_ERROR(self.CheckProcess());
    const std::optional<OfferEnd> ended = self.WaitFor(Timeout(timeout));
    if (!ended) return Pending();
    if (end != nullptr) *end = static_cast<int32_t>(*ended);
    return absl::OkStatus();
  });
}

int kvferry_offer_revoke(kvferry_offer offer, kvferry_error* error) {
  return With(kOffers, offer.id, error, [](const Offer& self) {
    self.Revoke();
    return self.CheckProcess();
  });
}

int kvferry_offer_close(kvferry_offer offer, kvferry_error* error) {
  return Guarded(error, [&]() -> absl::Status {
    KVFERRY_ASSIGN_OR_RETURN(const Offer self, Known().offers.Take(offer.id));
    KVFERRY_RETURN_IF_ERROR(self.CheckProcess());
    self.Revoke();
    self.Wait();
    return absl::OkStatus();
  });
}

int kvferry_pool_pull(kvferry_pool pool, const kvferry_pull_options* options,
                      kvferry_transfer* transfer, kvferry_error* error) {
  return With(
      &Registry::pools, pool.id, error, [&](const Pool& self) -> absl::Status {
        KVFERRY_RETURN_IF_ERROR(Need(transfer, "transfer"));
        KVFERRY_ASSIGN_OR_RETURN(const Transfer made, StartPull(self, options));
        transfer->id = Known().transfers.Add(made.id(), made);
        return absl::OkStatus();
      });
}

int kvferry_transfer_wait(kvferry_transfer transfer, double timeout,
                          kvferry_report* report, kvferry_error* error) {
  return With(kTransfers, transfer.id, error,
              [&](const Transfer& self) -> absl::Status {
                KVFERRY_RETURN_IF_ERROR(self.CheckProcess());
                if (report != nullptr)
                  KVFERRY_RETURN_IF_ERROR(CheckStruct(report, "report"));
                const auto result = self.WaitFor(Timeout(timeout));
                if (!result) return Pending();
                if (!result->ok() || report == nullptr) return result->status();
                const Report& made = **result;
                CopyText(made.mode, report->mode);
                CopyText(made.transport, report->transport);
                report->bytes = made.bytes;
                report->tokens = made.tokens;
                report->seconds = made.seconds;
                return absl::OkStatus();
              });
}

int kvferry_transfer_wait_layer(kvferry_transfer transfer, int32_t layer,
                                double timeout, kvferry_error* error) {
  return With(kTransfers, transfer.id, error, [&](const Transfer& self) {
    const auto arrived = self.WaitLayer(layer, Timeout(timeout));
    return !arrived.ok() || *arrived ? arrived.status() : Pending();
  });
}

int kvferry_transfer_cancel(kvferry_transfer transfer, kvferry_error* error) {
  return With(kTransfers, transfer.id, error, [](const Transfer& self) {
    self.Cancel();
    return self.CheckProcess();
  });
}

int kvferry_transfer_close(kvferry_transfer transfer, kvferry_error* error) {
  return Guarded(error, [&]() -> absl::Status {
    KVFERRY_ASSIGN_OR_RETURN(const Transfer self,
                             Known().transfers.Take(transfer.id));
    KVFERRY_RETURN_IF_ERROR(self.CheckProcess());
    self.Cancel();
    self.Wait().IgnoreError();
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace kvferry::c
