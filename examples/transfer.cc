// Moves 40 tokens from token-major pages of 16 into one head-major page of 64.
// Both agents share this process; in real use a router carries the ticket.
#include "kvferry/transfer.h"

#include <cstdint>
#include <iostream>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kvferry/agent.h"

namespace {

constexpr int64_t kHeads = 4;
constexpr int64_t kDim = 8;
using Floats = std::shared_ptr<std::vector<float>>;

// One layer of keys, with the axes [page, slot, head, dim].
absl::StatusOr<kvferry::Pool> MakePool(const Floats& memory, int64_t slots,
                                       std::vector<int64_t> strides) {
  const absl::StatusOr<kvferry::Agent> agent = kvferry::Agent::Create({});
  if (!agent.ok()) return agent.status();
  const int64_t pages = std::ssize(*memory) / (slots * kHeads * kDim);
  const kvferry::View keys{.data = memory->data(),
                           .dtype = "float32",
                           .shape = {pages, slots, kHeads, kDim},
                           .strides = std::move(strides),
                           .owner = memory};
  // The pool keeps its agent open.
  return agent->Register({.model = "demo@1", .parts = {{"key", {keys}}}});
}

absl::StatusOr<kvferry::Report> Move(const Floats& from, const Floats& to) {
  const auto prefill = MakePool(from, 16, /*strides=*/{});
  if (!prefill.ok()) return prefill.status();
  const auto decode =
      MakePool(to, 64, {kHeads * 64 * kDim, kDim, 64 * kDim, 1});
  if (!decode.ok()) return decode.status();

  const int64_t source_pages[] = {2, 0, 3};
  const auto offer = prefill->Offer({.pages = source_pages, .tokens = 40});
  if (!offer.ok()) return offer.status();

  const std::string tickets[] = {offer->ticket()};
  const int64_t destination_pages[] = {0};
  const auto transfer = decode->Pull(tickets, {.pages = destination_pages});
  if (!transfer.ok()) return transfer.status();
  return transfer->Wait();
}

}  // namespace

int main() {
  const auto from = std::make_shared<std::vector<float>>(64 * kHeads * kDim);
  const auto to = std::make_shared<std::vector<float>>(from->size());
  std::iota(from->begin(), from->end(), 0.0F);

  const absl::StatusOr<kvferry::Report> report = Move(from, to);
  if (!report.ok()) {
    std::cerr << report.status() << "\n";
    return 1;
  }
  std::cout << report->bytes << " bytes by " << report->mode << " over "
            << report->transport << "\n";
  // Token 1 of head 0, which was in slot 1 of page 2.
  return (*to)[kDim] == (*from)[(2 * 16 + 1) * kHeads * kDim] ? 0 : 1;
}
