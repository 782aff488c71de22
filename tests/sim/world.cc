#include "tests/sim/world.h"

#include <deque>

#include "tests/sim/decode.h"
#include "tests/sim/prefill.h"

namespace kvferry::sim {
namespace {

test::PoolShape AnyLayout(Schedule& schedule) {
  return {
      .order = test::kEngineOrders[schedule.Below(test::kEngineOrders.size())],
      .dtype = schedule.OneIn(5) ? "float32" : "bfloat16",
      .slots = 1 + schedule.Below(3)};
}

// One side's ranks. With more tensor ranks than heads, neighbours hold copies.
std::vector<test::PoolShape> Ranks(Schedule& schedule, test::PoolShape shape,
                                   int heads, int most) {
  const int tensor = 1 << schedule.Below(most == 4 ? 3 : 2);
  const int stages = tensor * 2 <= most && schedule.OneIn(4) ? 2 : 1;
  std::vector<test::PoolShape> ranks;
  shape.total_heads = heads;
  shape.heads = std::max(1, heads / tensor);
  shape.ranks = tensor * stages;
  for (shape.rank = 0; shape.rank < shape.ranks; ++shape.rank) {
    shape.first_head = shape.rank % tensor * heads / tensor;
    if (stages == 2) shape.layers = {shape.rank / tensor};
    shape.mappable = schedule.OneIn(2);
    ranks.push_back(shape);
  }
  return ranks;
}

void StartRequest(Schedule& schedule, Request& request,
                  std::deque<Prefill>& prefills, std::deque<Decode>& decodes) {
  request.tokens = 1 + schedule.Below(kMaxTokens);
  if (schedule.OneIn(4)) request.first_token = schedule.Below(request.tokens);
  request.named = schedule.OneIn(2);
  request.lease = schedule.Strikes(Fault::kShortLease, 2)
                      ? Millis(1) + schedule.Upto(70)
                      : std::chrono::seconds(30);
  for (Prefill& prefill : prefills) {
    request.tickets.push_back(prefill.TicketFor(request));
    // Only a named ticket can be known before its offer.
    schedule.After(schedule.Upto(request.named ? 25 : 0),
                   [&request, &prefill, ticket = request.tickets.back()] {
                     prefill.Offer(request, ticket);
                   });
  }
  for (Decode& decode : decodes) {
    schedule.After(schedule.Upto(5), [&] { decode.Serve(request); });
  }
}

}  // namespace

std::string Simulate(uint64_t seed, Tally& tally, bool trace) {
  Schedule schedule(seed, tally, trace);
  if (schedule.faultless()) schedule.Count("no fault");
  const int heads = 1 + schedule.Below(2);
  const test::PoolShape layout = AnyLayout(schedule);
  std::deque<Prefill> prefills;
  for (const test::PoolShape& shape : Ranks(schedule, layout, heads, 4)) {
    Prefill& prefill = prefills.emplace_back(schedule, shape, shape.rank + 1);
    if (schedule.Strikes(Fault::kClosePool, 2)) {
      schedule.After(schedule.Upto(60), [&] { prefill.ClosePool(); });
    }
  }
  std::deque<Decode> decodes;
  for (const test::PoolShape& shape :
       Ranks(schedule, schedule.OneIn(3) ? layout : AnyLayout(schedule), heads,
             2)) {
    decodes.emplace_back(schedule, shape, prefills);
  }
  std::vector<Request> requests(schedule.OneIn(3) ? kMaxRequests : 1);
  for (int id = 0; id < requests.size(); ++id) {
    requests[id].id = id;
    schedule.After(schedule.Upto(10), [&, id] {
      StartRequest(schedule, requests[id], prefills, decodes);
    });
  }
  schedule.Run();
  schedule.After(core::kRemembered, [&] {
    for (Decode& decode : decodes) decode.CheckEnd();
    for (Prefill& prefill : prefills) prefill.CheckEnd();
  });
  schedule.Run();
  return schedule.broken();
}

}  // namespace kvferry::sim
