#include "tests/sim/decode.h"

#include "agent/base/status.h"

namespace kvferry::sim {

void Decode::Serve(Request& request) {
  request.unstarted -= request.plain;
  if (request.plain) return Pull(request, /*keep=*/false);
  const bool queues = schedule_.OneIn(4);
  request.renewed |= queues;
  for (int i = 0; queues && i < request.tickets.size(); ++i) {
    thread_.Post(
        [this, &request, i] { state().requests.Renew(request.tickets[i]); });
  }
  schedule_.After(schedule_.Upto(queues ? 40 : 5), [this, &request] {
    --request.unstarted;
    schedule_.OneIn(8) ? Release(request)
                       : Pull(request, /*keep=*/schedule_.OneIn(6));
  });
}

void Decode::Release(Request& request) {
  --request.unfinished;
  thread_.Post([this, &request] {
    for (const core::Ticket& ticket : request.tickets)
      state().requests.Release(ticket, pool_.shape().rank, pool_.shape().ranks);
  });
}

core::PullSpec Decode::SpecFor(const Request& request,
                               const std::vector<int32_t>& table, bool keep) {
  core::PullSpec spec{
      .id = runs_.size() + 1,
      .pool = pool_.pool(),
      .tickets = request.tickets,
      .pages = {table.begin(), table.end()},
      .first_token = request.first_token,
      .tag = schedule_.Strikes(Fault::kWrongTag, 3) ? "?" : request.tag(),
      .lossy = true,  // Only of bits that no value has.
      .keep = keep,
      .started = schedule_.now(),
      .deadline = schedule_.now() + (schedule_.Strikes(Fault::kShortTimeout, 2)
                                         ? schedule_.Upto(60)
                                         : request.timeout)};
  if (request.plain) return spec;
  if (schedule_.OneIn(3)) spec.skip_tokens = schedule_.Below(spec_.tokens);
  if (schedule_.OneIn(3)) spec.tokens = request.tokens - schedule_.Below(2);
  spec.verify = schedule_.OneIn(6);
  spec.gated = schedule_.OneIn(4);
  return spec;
}

void Decode::Pull(Request& request, bool keep) {
  if (closed_) return Release(request);
  const std::vector<int32_t> table =
      TakePages(request.first_token, request.tokens);
  Run& run =
      runs_.emplace_back(Run{request, table, SpecFor(request, table, keep)});
  const uint64_t id = run.spec.id;
  ++unfinished_;
  thread_.Post([this, &run, id, uses_layers = schedule_.OneIn(2)] {
    state().pulls.Start(
        run.spec, local_pool(),
        {[this, &run](int layers) { OnLayers(run, layers); },
         [this, &run](const auto& result) { OnFinal(run, result); }});
    run.spec.pool.reset();
    if (uses_layers) state().pulls.WantLayers(id);
  });
  if (run.spec.gated) {
    local_pool().queue->After(0, [this, &run, id](const absl::Status& status) {
      schedule_.Check(run.final || Untouched(run, INT_MAX),
                      "no write starts before the stream's work has ended");
      state().pulls.OnPagesFree(id, status);
    });
  }
  if (!schedule_.Strikes(Fault::kCancel, 2)) return;
  schedule_.After(schedule_.Upto(50), [this, &run, id] {
    thread_.Post([this, &run, id] {
      state().pulls.Cancel(id);
      if (!run.final) schedule_.Count("a pull waited for its writes");
    });
  });
}

// An engine that waits for layers uses them at once, and some time later.
void Decode::OnLayers(const Run& run, int layers) {
  schedule_.Count("reported a layer");
  schedule_.Check(Right(run, layers), "a layer is right when it is reported");
  schedule_.After(schedule_.Upto(10), [this, &run, layers] {
    schedule_.Check(run.final || Right(run, layers),
                    "a reported layer stays right");
  });
}

void Decode::OnFinal(Run& run, const absl::StatusOr<Report>& result) {
  schedule_.Check(!std::exchange(run.final, true), "a pull is final once");
  schedule_.Trace(Cat(spec_.host, ": request ", run.request.id, ": ",
                      result.status().ToString()));
  schedule_.Count(
      Cat("pull ", absl::StatusCodeToString(result.status().code())));
  schedule_.Check(
      schedule_.now() <= run.spec.deadline + 5s || schedule_.Has(Fault::kPause),
      "a pull ends with its timeout");
  --unfinished_;
  Request& request = run.request;
  if (result.ok()) {
    schedule_.Check(Right(run, pool_.shape().layers.size()),
                    "success means right");
    const Waits& waits = result->waits;
    schedule_.Check(
        std::abs(waits.connection + waits.offer + waits.credit + waits.link +
                 waits.device - result->seconds) < 1e-6,
        "a pull's waits add up to its time");
    schedule_.Count(Cat(result->mode, " over ", result->transport));
    request.reports.push_back(*result);
  } else {
    schedule_.Check(!request.must_succeed,
                    "a pull succeeds, unless a fault prevents it");
    schedule_.Check(
        !absl::IsFailedPrecondition(result.status()) || Untouched(run, INT_MAX),
        "a refusal writes nothing");
    schedule_.Check(Untouched(run, run.spec.skip_tokens),
                    "skipped slots stay as they were");
  }
  request.ended = schedule_.now();
  Reuse(run.table);
  if (!run.spec.keep) {
    --request.unfinished;
    return;
  }
  schedule_.Count("kept");
  schedule_.After(schedule_.Upto(20),
                  [this, &request] { Pull(request, /*keep=*/false); });
}

bool Decode::Right(const Run& run, int layers) const {
  const core::PullSpec& spec = run.spec;
  const int slots = pool_.shape().slots;
  const test::PoolShape& shape = pool_.shape();
  const int skip = shape.Held(spec.skip_tokens);
  const int begin = std::max(shape.Held(spec.first_token), skip);
  const int end = shape.Held(spec.tokens.value_or(run.request.tokens));
  const size_t cells = pool_.cells().size() / pool_.shape().layers.size();
  bool right = true;
  for (int token = 0; token < run.table.size() * slots; ++token) {
    const int entry = token / slots;
    if (run.table[entry] < 0) continue;
    const bool written = begin < end && token >= skip &&
                         entry >= begin / slots && entry <= (end - 1) / slots;
    for (const test::Cell& cell :
         std::span(pool_.cells()).first(layers * cells)) {
      uint32_t wanted = written ? 0 : test::kJunk;
      if (token >= begin && token < end)
        wanted = test::ValueOf(run.request.id, shape.TokenAt(token), cell);
      right &= pool_.Get(run.table[entry], token % slots, cell) == wanted;
    }
  }
  return right;
}

bool Decode::Untouched(const Run& run, int tokens) const {
  const int slots = pool_.shape().slots;
  bool untouched = true;
  for (int token = 0; pool_.shape().TokenAt(token) < tokens &&
                      token < run.table.size() * slots;
       ++token) {
    const int page = run.table[token / slots];
    for (const test::Cell& cell : pool_.cells())
      untouched &=
          page < 0 || pool_.Get(page, token % slots, cell) == test::kJunk;
  }
  return untouched;
}

}  // namespace kvferry::sim
