// The puller's half of the way of lanes: data threads receive and unpack whole
// tasks.
#ifndef KVFERRY_AGENT_DATA_LANE_INLET_H_
#define KVFERRY_AGENT_DATA_LANE_INLET_H_

#include <list>

#include "agent/data/lane_task.h"
#include "agent/data/local_pool.h"

namespace kvferry::data {

// For one pull and one source, on the executor's thread.
class LaneInlet {
 public:
  LaneInlet(Executor& executor, const LocalPool& destination,
            std::shared_ptr<Slots::Holder> holder, bool digests)
      : executor_(executor),
        queue_(*destination.queue),
        staging_(destination.staging),
        holder_(std::move(holder)),
        digests_(digests) {}
  LaneInlet(const LaneInlet&) = delete;
  ~LaneInlet() { Recall(); }

  // Has the lane write the task. `id` is the one in its heads.
  void Receive(uint64_t id, const core::Task& task,
               const transport::Lanes::Handlers::Then& then, Done done);

  // Its tasks write no more than a GPU has been given, and then end.
  void Recall();

 private:
  struct Receipt;
  class Task;

  static void Start(const std::shared_ptr<Receipt>& receipt,
                    const transport::Lanes::Handlers::Then& then);

  Executor& executor_;
  DeviceQueue& queue_;
  Staging* const staging_;
  const std::shared_ptr<Slots::Holder> holder_;
  const bool digests_;
  std::list<std::weak_ptr<Receipt>> receipts_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_LANE_INLET_H_
