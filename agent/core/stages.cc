#include "agent/core/stages.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"

namespace kvferry::core {
std::string_view Name(Stage stage) {
  constexpr std::array<std::string_view, 5> kNames = {
      "connection", "offer", "credit", "link", "device"};
  return kNames[static_cast<int>(stage)];
}

void StageTimes::Count(Time now, double others_share) {
  Duration elapsed = now - std::exchange(since_, now);
  if (current_ == Stage::kLink) {
    const auto others =
        std::chrono::duration_cast<Duration>(elapsed * others_share);
    times_[static_cast<int>(Stage::kCredit)] += others;
    elapsed -= others;
  }
  times_[static_cast<int>(current_)] += elapsed;
}

Waits StageTimes::waits() const {
  return {Seconds(times_[0]), Seconds(times_[1]), Seconds(times_[2]),
          Seconds(times_[3]), Seconds(times_[4])};
}

std::string StageTimes::ToString() const {
  std::array stages = {Stage::kConnection, Stage::kOffer, Stage::kCredit,
                       Stage::kLink, Stage::kDevice};
  std::ranges::stable_sort(stages, std::greater(),
                           [&](Stage stage) { return of(stage); });
  std::vector<std::string> parts;
  for (const Stage stage : stages) {
    if (!parts.empty() && of(stage) * 10 <= of(stages[0])) break;
    parts.push_back(Cat(absl::StrFormat("%.3g", Seconds(of(stage))), " s for ",
                        stage == Stage::kCredit ? "" : "the ", Name(stage)));
  }
  return Cat("it waited ", absl::StrJoin(parts, " and "));
}

}  // namespace kvferry::core
