#include "tests/sim/world.h"

#include "agent/base/status.h"

namespace kvferry::sim {

Prefill* World::AddPrefill(EngineSpec spec) {
  if (spec.host.empty()) spec.host = Cat("prefill", prefills.size());
  return &prefills.emplace_back(fabric, spec);
}

Decode* World::AddDecode(EngineSpec spec) {
  if (spec.host.empty()) spec.host = Cat("decode", decodes.size());
  return &decodes.emplace_back(fabric, spec);
}

Request& World::Start(Request wanted, const std::vector<Prefill*>& from,
                      const std::vector<Decode*>& to) {
  Request& request = requests.emplace_back(std::move(wanted));
  request.id = requests.size();
  request.unfinished = request.unstarted = to.size();
  for (Prefill* prefill : from) {
    request.tickets.push_back(prefill->TicketFor(request));
    // Only a named ticket can be known before its offer.
    schedule.After(schedule.Upto(request.named ? 25 : 0),
                   [&request, prefill, ticket = request.tickets.back()] {
                     prefill->Offer(request, ticket);
                   });
  }
  for (Decode* decode : to)
    schedule.After(schedule.Upto(request.plain ? 0 : 5),
                   [decode, &request] { decode->Serve(request); });
  return request;
}

void World::Finish() {
  const auto visit = [&](auto& engines, auto method) {
    for (auto& engine : engines) {
      if (schedule.broken().empty()) (engine.*method)();
    }
    schedule.Run();
  };
  const auto visit_all = [&](auto method) {
    visit(prefills, method);
    visit(decodes, method);
  };
  schedule.Run();
  visit(prefills, &Prefill::CheckIdle);
  // One side's pools close first, while the connections last.
  schedule.OneIn(2) ? visit(prefills, &Engine::ClosePool)
                    : visit(decodes, &Engine::ClosePool);
  visit_all(&Engine::CheckNoPlanIsLeft);
  visit_all(&Engine::ClosePool);
  visit_all(&Engine::Stop);
  visit_all(&Engine::CheckNothingIsLeft);
}

}  // namespace kvferry::sim
