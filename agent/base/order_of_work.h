// The one order in which all work is done.
#ifndef KVFERRY_AGENT_BASE_ORDER_OF_WORK_H_
#define KVFERRY_AGENT_BASE_ORDER_OF_WORK_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "agent/base/clock.h"

namespace kvferry {

// What the order of work knows of one pull.
struct Urgency {
  // It has waited for half of the time that it had.
  bool Overdue(Time now) const {
    return now - started >= (deadline - started) / 2;
  }

  uint64_t order = 0;  // Lower is older. The pieces of one pull share it.
  Time started;        // Since when it has had bytes ready.
  Time deadline = Time::max();
  int64_t bytes = 0;  // Ready, and not yet moved.
};

// Three turns in four go to the oldest work, so that some pulls end in time
// where equal shares would make all late. The fourth goes to the shortest.
//
// Under lasting overload, the oldest work is always about to time out. So once
// work that waits is overdue, the pull under way is finished, and then the
// newest is taken. Not thread-safe.
template <typename T>
class WorkQueue {
 public:
  using Place = std::pair<uint64_t, uint64_t>;

  bool empty() const { return items_.empty(); }
  int64_t shortest_bytes() const { return by_bytes_.begin()->first; }

  Place Add(T item, const Urgency& urgency) {
    const Place place(urgency.order, ++added_);
    items_.emplace(place, Item{std::move(item), urgency});
    by_bytes_.emplace(urgency.bytes, place);
    return place;
  }

  T Remove(const Place& place) {
    auto node = items_.extract(place);
    by_bytes_.erase({node.mapped().urgency.bytes, place});
    return std::move(node.mapped().value);
  }

  std::vector<T> RemoveAll(uint64_t order) {
    std::vector<T> removed;
    for (auto item = FirstOf(order); item != items_.end();
         item = FirstOf(order)) {
      removed.push_back(Remove(Place(item->first)));
    }
    return removed;
  }

  T PopShortest() { return Remove(Place(by_bytes_.begin()->second)); }

  T Pop(Time now) {
    if (++turns_ % 4 == 0) return PopShortest();
    const auto current = FirstOf(current_);
    const auto waiting = current == items_.begin()
                             ? items_.lower_bound({current_ + 1, 0})
                             : items_.begin();
    if (waiting == items_.end() || !waiting->second.urgency.Overdue(now)) {
      current_ = items_.begin()->first.first;
    } else if (current == items_.end()) {
      current_ = items_.rbegin()->first.first;
    }
    return Remove(Place(FirstOf(current_)->first));
  }

 private:
  struct Item {
    T value;
    Urgency urgency;
  };

  auto FirstOf(uint64_t order) {
    const auto item = items_.lower_bound({order, 0});
    return item != items_.end() && item->first.first == order ? item
                                                              : items_.end();
  }

  std::map<Place, Item> items_;
  std::set<std::pair<int64_t, Place>> by_bytes_;
  uint64_t added_ = 0;
  uint64_t turns_ = 0;
  uint64_t current_ = 0;  // The order that had the last of the three turns.
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_ORDER_OF_WORK_H_
