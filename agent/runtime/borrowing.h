// Gets loans: an offer's pages, mapped and ready to read.
#ifndef KVFERRY_AGENT_RUNTIME_BORROWING_H_
#define KVFERRY_AGENT_RUNTIME_BORROWING_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/runtime/errands.h"

namespace kvferry::runtime {

struct LoanSpec {
  uint64_t id = 0;
  core::Ticket ticket;
  std::string model;
  std::string tag;
  int rank = 0;
  int ranks = 1;
  Duration timeout{};
};

struct Loan {
  std::shared_ptr<const plan::Geometry> geometry;
  std::shared_ptr<const core::Mapping> mapping;
  std::vector<int32_t> table;
  uint64_t serial = 0;
  int64_t first_token = 0;
  int64_t tokens = 0;
};

// For the loop's thread.
class Borrowing {
 public:
  using Done = std::function<void(absl::StatusOr<Loan>)>;

  Borrowing(Context& context, Peers& peers, Errands& errands)
      : context_(context), peers_(peers), errands_(errands) {}
  ~Borrowing() { ReturnAll(); }

  // A failure releases the offer, unless the memory could not be mapped: then a
  // pull can still have it.
  void Start(LoanSpec spec, Done done);
  // Releases a loan, or gives up a request for one. Safe to repeat.
  void Return(uint64_t id);
  void ReturnAll();

 private:
  class Request;

  Context& context_;
  Peers& peers_;
  Errands& errands_;
  std::map<uint64_t, std::shared_ptr<Request>> requests_;
  std::map<uint64_t, LoanSpec> loans_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_BORROWING_H_
