// The input stands between a real source and a real pull. It passes on, drops,
// repeats, changes and invents their messages, so it reaches every state.
#include <algorithm>

#include "tests/core/rig.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace kvferry::fuzz {
namespace {

using test::Rig;

enum Move : char {
  kStep,
  kTamper,
  kRepeat,
  kDelay,
  kDrop,
  kInvent,
  kOffer,
  kMarkReady,
  kRevoke,
  kClosePool,
  kStall,
  kDisconnect,
  kWait,
  kCancel,
  kMoves
};

void TouchPackets(Move move, Input& input, std::deque<Rig::Packet>& packets) {
  if (packets.empty()) return;
  if (move == kTamper) return input.Tamper(packets.front().frame);
  if (move != kDrop) packets.push_back(packets.front());
  if (move != kRepeat) packets.pop_front();
}

void TouchSource(Move move, Input& input, Rig& rig) {
  const int index = input.Below(rig.from.size());
  const core::Key& key = rig.tickets[index].key;
  switch (move) {
    case kInvent: {
      Rig::Packet packet{index};
      if (!packet.frame.ParseFromString(std::string(input.Text()))) return;
      if (packet.frame.has_request() && !packet.frame.request().has_offer()) {
        *packet.frame.mutable_request()->mutable_offer() =
            core::RefOf(rig.tickets[index]);
      }
      return rig.packets.push_front(std::move(packet));
    }
    case kMarkReady:
      return rig.source.offers().Grow(
          key, index + 1, {.ready_layers = static_cast<int>(input.Below(3))});
    case kRevoke:
      return rig.source.offers().Revoke(key, index + 1);
    case kClosePool:
      return rig.source.RemovePool(index + 1);
    case kStall:
      return rig.pull->OnStalled(index, input.Flag());
    default:
      rig.source.RemovePeer(index);
      return rig.pull->OnLost(index, absl::UnavailableError("it is gone"));
  }
}

// An offer reads its pool's junk only through a fault in the checks.
void CheckNoJunkLeaves(const Rig::Packet& packet) {
  const std::string& chunk = packet.frame.chunk();
  test::Require(
      chunk.find("\xee\xee", core::kChunkHeaderBytes) == std::string::npos,
      "only offered tokens are sent");
}

bool RunControl(std::string_view bytes) {
  Input input(bytes);
  const int setup = input.Below(256);
  const auto has = [&](int bit) { return (setup >> bit & 1) != 0; };
  // Head 1 has a copy, so a pull can outlive the first source.
  Rig rig({{.first_head = 1, .heads = 1, .mappable = has(0)},
           {.order = {"LPHS2D"}, .slots = 3, .mappable = has(1)},
           {.heads = 1}},
          {.order = {"LP2HDSx", "LP2HDS"},
           .dtype = has(2) ? "float32" : "bfloat16",
           .rank = has(3),
           .ranks = 2});
  rig.late_copies = has(4);
  rig.Pull({.verify = has(5)});
  bool offered = false;
  bool honest = true;
  for (int moves = 0; moves < 300 && !input.empty(); ++moves) {
    const auto move = static_cast<Move>(input.Below(kMoves));
    honest &= move != kTamper && move != kInvent;
    if (move == kStep) {
      for (int steps = input.Below(32); steps >= 0; --steps) {
        const bool sending = rig.packets.empty();
        rig.Step();
        if (!sending) continue;
        std::for_each(rig.packets.begin(), rig.packets.end(),
                      CheckNoJunkLeaves);
      }
    } else if (move <= kDrop) {
      TouchPackets(move, input, rig.packets);
    } else if (move == kOffer) {
      if (!std::exchange(offered, true)) rig.Offer(2 - input.Below(3));
    } else if (move == kWait) {
      rig.Advance(std::chrono::seconds(input.Below(256)));
    } else if (move == kCancel) {
      rig.pull->Fail(absl::CancelledError("cancelled"));
    } else {
      TouchSource(move, input, rig);
    }
  }
  rig.Close();
  CheckShowable(rig.result->status());
  test::Require(!honest || !rig.result->ok() || rig.Arrived(),
                "success means right");
  return rig.result->ok();
}

// A whole transfer for each setup, with a place to tamper at each stage.
std::vector<std::string> ControlSeeds() {
  std::vector<std::string> seeds;
  for (const char setup : {0, 3, 14, 18, 48}) {
    seeds.push_back({setup, kOffer, 0});
    for (char steps = 0; steps < 24; ++steps) {
      seeds.push_back({setup, kOffer, 0, kStep, steps, kTamper, 0, 0, 0, steps,
                       0, steps, 0, 1, 0, 1, kStep, 31});
    }
  }
  return seeds;
}

}  // namespace

const Target kControl = {"control", RunControl, ControlSeeds};

}  // namespace kvferry::fuzz
