// The unit in which bytes move.
#ifndef KVFERRY_AGENT_CORE_TASK_H_
#define KVFERRY_AGENT_CORE_TASK_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "agent/base/order_of_work.h"
#include "agent/core/pool.h"
#include "agent/plan/walk.h"

namespace kvferry::core {

using Table = std::shared_ptr<const std::vector<int32_t>>;

// A cut of a plan. It is immutable and owns all that its copies point to, so
// any thread can run it. It ends once, when no byte of it can move any more.
struct Task {
  // Each appends the task's copies.
  void Pack(std::byte* wire, plan::Copies& out) const {
    walk->Pack(slice, pages(), wire, out);
  }
  void Unpack(const std::byte* wire, plan::Copies& out) const {
    walk->Unpack(slice, wire, pages(), out);
  }
  void Read(std::span<std::byte* const> source_regions,
            plan::Copies& out) const {
    walk->Direct(slice, {source_regions, source_table->data()}, pages(), out);
  }

  plan::Pages pages() const { return {pool->regions, table->data()}; }

  PoolPtr pool;  // This agent's.
  Table table;
  Table source_table;                      // Only for a read in place.
  std::shared_ptr<const plan::Walk> walk;  // Null for a task that zeroes.
  plan::Slice slice;
  int64_t bytes = 0;  // On the wire.
  Urgency urgency;    // Of its pull, with the bytes that follow this task.
  int job = -1;       // The pull's own number.
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_TASK_H_
