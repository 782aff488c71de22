#include "agent/data/ways.h"

#include "agent/base/status.h"
#include "agent/data/cross_memory.h"
#include "agent/data/split_into_gets.h"
#include "agent/memory/sharing.h"

namespace kvferry::data {
namespace {

absl::Status WhyNotMapping(const Move& move) {
  if (move.from != move.to)
    return Refused("the source's memory is on another kind of device");
  const transport::Route& route = move.route;
  if (move.to == Location::Kind::kHost ? route.link == Transport::kShm
                                       : route.cuda_ipc)
    return {};
  return Refused("the transport is ",
                 Name(route.link.value_or(Transport::kCudaIpc)), ", and only ",
                 Name(memory::MappingTransport(move.to)),
                 ", on one host, can map this memory");
}

absl::Status WhyNotGets(const Move& move) {
  if (move.route.link != Transport::kRdma) return Refused("only rdma has gets");
  if (move.plan->mode != plan::Mode::kRelocate)
    return Refused("a get cannot convert");
  return SuitsGets(*move.plan) ? absl::OkStatus()
                               : Refused("the pieces are too short for gets");
}

absl::Status WhyNotStaged(const Move& move) {
  return move.small && move.route.link
             ? Refused("the pull is too small for slots")
             : absl::OkStatus();
}

absl::Status WhyNotMappedSlots(const Move& move) {
  KVFERRY_RETURN_IF_ERROR(WhyNotMapping(move));
  return move.route.same_host
             ? WhyNotStaged(move)
             : Refused("slots can be mapped only on their host");
}

absl::Status WhyNotSlotsByGets(const Move& move) {
  return move.route.link == Transport::kRdma ? WhyNotStaged(move)
                                             : Refused("only rdma has gets");
}

absl::Status WhyNotOtherProcess(const Move& move) {
  if (move.route.link != Transport::kShm ||
      move.from != Location::Kind::kHost || move.to != move.from)
    return Refused("only shm copies between processes, and only host memory");
  return absl::OkStatus();
}

absl::Status WhyNotCrossMemory(const Move& move) {
  KVFERRY_RETURN_IF_ERROR(WhyNotOtherProcess(move));
  return !move.small && SuitsGets(*move.plan, kMinCrossPieceBytes)
             ? absl::OkStatus()
             : Refused("the kernel copies only long pieces");
}

absl::Status WhyNotWholePages(const Move& move) {
  KVFERRY_RETURN_IF_ERROR(WhyNotOtherProcess(move));
  // Below this, copying what nobody wants costs more than staging the rest.
  constexpr double kLeastShare = 0.49;
  return !move.small && move.joint_share > kLeastShare &&
                 SuitsWholePages(*move.plan)
             ? absl::OkStatus()
             : Refused("only ranks that share long pages copy them whole");
}

absl::Status WhyNotLanes(const Move& move) {
  if (move.route.link != Transport::kTcp && move.route.link != Transport::kGrpc)
    return Refused("only tcp and grpc have lanes");
  return move.small ? Refused("the pull is too small for lanes")
                    : absl::OkStatus();
}

absl::Status WhyNotStream(const Move& move) {
  return move.route.link ? absl::OkStatus() : Refused(kWhyNoStream);
}

struct Row {
  std::string_view name;
  absl::Status (*why_not)(const Move&);
  bool has_chunks;
};

constexpr std::array<Row, kWays.size()> kTable = {{
    {"mapping", WhyNotMapping, false},
    {"one copy", WhyNotCrossMemory, false},
    {"whole pages", WhyNotWholePages, false},
    {"gets", WhyNotGets, false},
    {"staged", WhyNotMappedSlots, false},
    {"staged", WhyNotSlotsByGets, false},
    {"lanes", WhyNotLanes, true},
    {"stream", WhyNotStream, true},
}};

}  // namespace

std::string_view Name(Way way) { return kTable[static_cast<int>(way)].name; }

absl::Status WhyNot(Way way, const Move& move) {
  const Row& row = kTable[static_cast<int>(way)];
  if (move.verify && !row.has_chunks)
    return Refused("only a stream has chunks to verify");
  return row.why_not(move);
}

}  // namespace kvferry::data
