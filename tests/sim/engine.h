// What both kinds of engine share: requests, and a pool whose pages are reused.
#ifndef KVFERRY_TESTS_SIM_ENGINE_H_
#define KVFERRY_TESTS_SIM_ENGINE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "tests/core/test_pool.h"
#include "tests/sim/schedule.h"

namespace kvferry::sim {

inline constexpr int kMaxTokens = 6;
inline constexpr int kMaxRequests = 2;

struct Request {
  int id = 0;
  int first_token = 0;
  int tokens = 0;
  bool named = false;
  Duration lease{};
  std::vector<core::Ticket> tickets;  // By prefill rank.

  std::string tag() const { return std::to_string(id); }
};

// Gives each request its own pages, in a random order.
class Engine {
 public:
  Engine(Schedule& schedule, test::PoolShape shape, uint32_t id)
      : schedule_(schedule), pool_(WithPages(std::move(shape)), id) {
    for (int page = 0; page < pool_.shape().pages; ++page) {
      free_.insert(free_.begin() + schedule.Below(page + 1), page);
    }
  }

  const test::TestPool& pool() const { return pool_; }

 protected:
  // With -1 for the entries wholly before the first token.
  std::vector<int32_t> TakePages(const Request& request) {
    const int slots = pool_.shape().slots;
    std::vector<int32_t> table(request.first_token / slots, -1);
    while (table.size() * slots < request.tokens) {
      table.push_back(free_.back());
      free_.pop_back();
    }
    return table;
  }

  // What an engine may do the moment that an offer or a pull is final.
  void Reuse(const std::vector<int32_t>& table) {
    for (const int32_t page : table) {
      if (page >= 0) pool_.Junk(page);
    }
  }

  // Once all is final, anything else was written late or astray.
  void CheckOnlyJunkIsLeft() {
    for (int page = 0; page < pool_.shape().pages; ++page) {
      schedule_.Check(pool_.IsJunk(page),
                      "no page is written but a pull's, before it is final");
    }
  }

  Schedule& schedule_;
  test::TestPool pool_;

 private:
  static test::PoolShape WithPages(test::PoolShape shape) {
    shape.pages =
        1 + kMaxRequests * (kMaxTokens + shape.slots - 1) / shape.slots;
    return shape;
  }

  std::vector<int32_t> free_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_ENGINE_H_
