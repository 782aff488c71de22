// How one pull reads one source's pool in place.
#ifndef KVFERRY_AGENT_DATA_POOL_READER_H_
#define KVFERRY_AGENT_DATA_POOL_READER_H_

#include <functional>
#include <memory>
#include <string>

#include "agent/base/transports.h"
#include "agent/core/task.h"
#include "agent/data/task_queue.h"

namespace kvferry::data {

// Says that something is slower than it could be.
using Warn = std::function<void(const std::string&)>;

// For the executor's thread. Its tasks keep what they read from.
class PoolReader {
 public:
  virtual ~PoolReader() = default;

  virtual Transport transport() const = 0;

  // True if the task has ended on return. Otherwise `done` follows.
  virtual bool Read(const core::Task& task, Done done) = 0;

  // The tasks of the pull with this order may end with their copies undone.
  virtual void Stop(uint64_t order) = 0;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_POOL_READER_H_
