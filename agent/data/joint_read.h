// Token ranks each take a few tokens of every page. Where several are in one
// agent, they read in step, so that each page comes from memory once.
#ifndef KVFERRY_AGENT_DATA_JOINT_READ_H_
#define KVFERRY_AGENT_DATA_JOINT_READ_H_

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "agent/core/ticket.h"
#include "agent/data/device_queue.h"
#include "agent/data/pool_reader.h"

namespace kvferry::data {

// The share of the source's tokens that a plan takes, where other ranks take
// the rest of the same pages. Otherwise 1.
double ShareOfPages(const plan::Plan& plan);

inline int64_t SourceTokenBytes(const kernels::PagedCopy& op) {
  const kernels::Shape& shape = op.shape();
  return shape.parts * shape.heads * shape.dim * op.source().element_bytes;
}

// A source's pool, in this host's memory.
struct HostPages {
  // On any thread. The copies read one range of one layer, and the first
  // of them begins it.
  using Run = std::function<absl::Status(std::span<const kernels::Copy>,
                                         kernels::Stores)>;

  uint64_t serial = 0;  // Of the offer.
  int process = 0;      // Whose addresses these are; 0 for this one's.
  std::vector<std::byte*> regions;
  Run run;
  std::shared_ptr<const void> kept;
};

class JointRead;

// One pull's part in a joint read, from its Open until it ends or takes another
// way. For the executor's thread.
class Seat {
 public:
  Seat(std::shared_ptr<JointRead> read, double share);
  Seat(const Seat&) = delete;
  ~Seat();

  bool alone() const;
  double share_of_all() const;  // The sum of all seats' ShareOfPages.

  static std::unique_ptr<PoolReader> ReaderOf(std::shared_ptr<Seat> seat,
                                              HostPages pages);

 private:
  class Reader;

  const std::shared_ptr<JointRead> read_;
  const double share_;
};

// One session's, by offer. Seats may outlive it.
class JointReads {
 public:
  explicit JointReads(Executor& executor) : executor_(executor) {}

  // Null for a plan that shares no page with other ranks.
  std::shared_ptr<Seat> SeatFor(const core::Key& offer, const plan::Plan& plan,
                                DeviceQueue& queue);

 private:
  using Reads = std::map<core::Key, std::weak_ptr<JointRead>>;

  Executor& executor_;
  const std::shared_ptr<Reads> reads_ = std::make_shared<Reads>();
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_JOINT_READ_H_
