// What both kinds of engine share: an agent, and a pool whose pages are reused.
#ifndef KVFERRY_TESTS_SIM_ENGINE_H_
#define KVFERRY_TESTS_SIM_ENGINE_H_

#include <optional>
#include <set>

#include "agent/session/loop_state.h"
#include "tests/sim/device.h"
#include "tests/sim/network.h"

namespace kvferry::sim {

struct Request {
  std::string tag() const { return std::to_string(id); }

  int id = 0;
  int first_token = 0;
  int tokens = 0;
  bool named = false;
  // With no option, no delay of the engines' own, and every layer ready.
  bool plain = false;
  bool must_succeed = false;
  Duration lease = 100s;
  Duration timeout = 60s;

  // These are filled in as it goes.
  std::vector<core::Ticket> tickets;  // By prefill rank.
  int unfinished = 0;                 // Decode ranks that may still read.
  int unstarted = 0;                  // Those that have yet to pull or release.
  bool renewed = false;
  std::vector<Report> reports;
  Time ended;
};

struct EngineSpec {
  test::PoolShape shape;
  int tokens = 0;    // Of one request, at most.
  int requests = 0;  // At once.
  std::string host;
  std::set<Transport> transports;
  bool on_host = true;
  int slots = 0;
  enum Range { kAll, kPrefix, kSuffix } range = kAll;  // What a prefill offers.
};

// Gives each request its own pages, in a random order.
class Engine {
 public:
  Engine(Fabric& fabric, const EngineSpec& spec);

  const EngineSpec& spec() const { return spec_; }
  Thread& thread() { return thread_; }
  Node& node() { return node_; }
  Stats stats() const { return counters_.Snapshot(); }
  bool closed() const { return closed_; }

  void ClosePool();
  // To its peers, the process is gone.
  void Kill();

  // For the end, in this order, each once no event is left.
  void CheckNoPlanIsLeft();
  void Stop();
  void CheckNothingIsLeft();

 protected:
  // With -1 for the entries wholly before the first token.
  std::vector<int32_t> TakePages(int first_token, int tokens);
  // What an engine may do the moment that an offer or a pull is final.
  void Reuse(const std::vector<int32_t>& table);
  data::LocalPool local_pool() {
    return {pool_.pool(), &queue_, nullptr,
            spec_.slots > 0 ? &staging_ : nullptr};
  }

  Schedule& schedule_;
  const EngineSpec spec_;
  test::TestPool pool_;
  Thread thread_;
  const std::shared_ptr<Device> device_;
  core::OfferNames names_{schedule_.clock()};
  bool closed_ = false;
  int unfinished_ = 0;  // Offers or pulls.

  session::LoopState& state() { return *state_; }

 private:
  void CheckInvariants() const;
  void CheckChunk(std::span<const std::byte> chunk) const;

  Node node_;
  const config::Settings settings_{.transports = spec_.transports};
  telemetry::Counters counters_;
  data::DeviceQueue queue_;
  data::Staging staging_;
  session::Environment environment_;
  std::optional<session::LoopState> state_;
  std::vector<int32_t> free_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_ENGINE_H_
