// Which positions of a walk are done.
#ifndef KVFERRY_AGENT_CORE_PROGRESS_H_
#define KVFERRY_AGENT_CORE_PROGRESS_H_

#include <cstdint>
#include <iterator>
#include <map>

#include "agent/plan/walk.h"

namespace kvferry::core {

class Progress {
 public:
  // Adds a slice, unless it overlaps one that is already here.
  bool Add(const plan::Slice& slice) {
    const auto after = ahead_.lower_bound(slice.from);
    if (slice.from < prefix_ ||
        (after != ahead_.end() && after->first < slice.to) ||
        (after != ahead_.begin() && std::prev(after)->second > slice.from)) {
      return false;
    }
    if (slice.from != prefix_) {
      ahead_.emplace_hint(after, slice.from, slice.to);
      return true;
    }
    prefix_ = slice.to;
    while (!ahead_.empty() && ahead_.begin()->first == prefix_) {
      prefix_ = ahead_.begin()->second;
      ahead_.erase(ahead_.begin());
    }
    return true;
  }

  // Everything before it is done.
  int64_t prefix() const { return prefix_; }
  size_t slices_ahead() const { return ahead_.size(); }

 private:
  int64_t prefix_ = 0;
  std::map<int64_t, int64_t> ahead_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_PROGRESS_H_
