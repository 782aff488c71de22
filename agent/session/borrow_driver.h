// Borrows offers: their pages, mapped and ready to read.
#ifndef KVFERRY_AGENT_SESSION_BORROW_DRIVER_H_
#define KVFERRY_AGENT_SESSION_BORROW_DRIVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "agent/session/retried_requests.h"

namespace kvferry::session {

struct BorrowSpec {
  uint64_t id = 0;
  core::Ticket ticket;
  std::string model;
  std::string tag;
  int rank = 0;
  int ranks = 1;
  Duration timeout{};
};

struct BorrowedPages {
  std::shared_ptr<const plan::Geometry> geometry;
  memory::MappingPtr mapping;
  core::Table table;
  uint64_t serial = 0;
  int64_t first_token = 0;
  int64_t tokens = 0;
};

// For the executor's thread.
class BorrowDriver {
 public:
  using Done = std::function<void(absl::StatusOr<BorrowedPages>)>;

  BorrowDriver(Environment& environment, Peers& peers,
               RetriedRequests& requests)
      : environment_(environment), peers_(peers), requests_(requests) {}
  ~BorrowDriver() { ReturnAll(); }

  // A failure releases the offer, unless the memory could not be mapped: then a
  // pull can still have it.
  void Start(BorrowSpec spec, Done done);

  // Releases what was borrowed, or gives up asking for it. Safe to repeat.
  void Return(uint64_t id);
  void ReturnAll();

 private:
  class Attempt;

  Environment& environment_;
  Peers& peers_;
  RetriedRequests& requests_;
  std::map<uint64_t, std::shared_ptr<Attempt>> attempts_;
  std::map<uint64_t, BorrowSpec> borrowed_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_BORROW_DRIVER_H_
