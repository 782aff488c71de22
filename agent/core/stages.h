// What a pull waits for, and for how long it has.
#ifndef KVFERRY_AGENT_CORE_STAGES_H_
#define KVFERRY_AGENT_CORE_STAGES_H_

#include <array>
#include <string>
#include <string_view>

#include "agent/base/clock.h"
#include "kvferry/transfer.h"

namespace kvferry::core {

// In the order of the fields of Waits.
enum class Stage { kConnection, kOffer, kCredit, kLink, kDevice };

std::string_view Name(Stage stage);

class StageTimes {
 public:
  explicit StageTimes(Time start) : since_(start) {}

  Stage current() const { return current_; }
  Duration of(Stage stage) const { return times_[static_cast<int>(stage)]; }

  // The time since the last call goes to the current stage. Of time on the
  // link, the share that other pulls had of it counts as credit.
  void Count(Time now, double others_share);
  void Enter(Stage stage) { current_ = stage; }

  Waits waits() const;
  // "it waited 3.1 s for credit and 0.9 s for the link", the longest first.
  std::string ToString() const;

 private:
  std::array<Duration, 5> times_ = {};
  Stage current_ = Stage::kConnection;
  Time since_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_STAGES_H_
