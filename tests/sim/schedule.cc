#include "tests/sim/schedule.h"

#include <cstdio>

namespace kvferry::sim {

void Schedule::At(Time when, std::function<void()> event) {
  events_.emplace(std::max(when, now()), std::move(event));
}

void Schedule::Run() {
  for (int count = 0; !events_.empty() && broken_.empty(); ++count) {
    Check(count < 5'000'000, "the schedule ends");
    const auto event = events_.extract(events_.begin());
    clock_.now = event.key();
    event.mapped()();
  }
}

void Schedule::Count(std::string_view outcome) {
  Trace(outcome);
  ++tally_[std::string(outcome)];
}

void Schedule::Trace(std::string_view line) const {
  if (!trace_) return;
  std::printf("%8.3f s  %s\n", Seconds(now() - Time()),
              std::string(line.substr(0, 300)).c_str());
}

void Schedule::Check(bool holds, std::string_view claim) {
  if (holds || !broken_.empty()) return;
  broken_ = claim;
  Trace(claim);
}

}  // namespace kvferry::sim
