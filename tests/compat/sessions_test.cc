// Plays each side of a recorded transfer against today's other side. To record
// a new entry of Sessions(), run the tests once with KVFERRY_RECORD=1.
#include <cstdlib>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "google/protobuf/util/message_differencer.h"
#include "tests/compat/records.h"
#include "tests/core/rig.h"

namespace kvferry::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::util::MessageDifferencer;

struct Session {
  std::string name;
  std::vector<PoolShape> from;
  PoolShape to;
  core::PullSpec spec;
};

std::vector<Session> Sessions() {
  const PoolShape packed{.order = {"LPHS2D"}, .scale = 0.5};
  const PoolShape left{.order = {"LP2HSD"}, .total_heads = 3};
  PoolShape right = left;
  right.first_head = 1;
  return {
      {"relocate", {packed}, packed},
      {"in_place", {{.mappable = true}}, {.order = {"PL2HSD"}}},
      {"reshard", {left, right}, {.slots = 3, .heads = 3, .total_heads = 3}},
      {"widen",
       {{.order = {"LP2HDSx", "LP2HDS"}, .slots = 3}},
       {.dtype = "float32"},
       {.verify = true}},
      {"narrow",
       {{.order = {"L2PHDS", "L2PHSD"}, .dtype = "float32"}},
       {.order = {"LPSH2D"}},
       {.lossy = true, .verify = true}},
  };
}

void Record(const Session& session) {
  std::ofstream file(RecordsPath(session.name));
  file << "# The source's number, and a frame in hex.\n";
  Rig rig(session.from, session.to);
  rig.Offer();
  rig.Pull(session.spec);
  do {
    if (rig.packets.empty()) continue;
    const auto& [source, frame] = rig.packets.front();
    file << source << "\t" << absl::BytesToHexString(frame.SerializeAsString())
         << "\n";
  } while (rig.Step());
}

std::vector<Rig::Packet> Transcript(const Session& session) {
  if (std::getenv("KVFERRY_RECORD") != nullptr &&
      !std::filesystem::exists(RecordsPath(session.name))) {
    Record(session);
  }
  std::vector<Rig::Packet> packets;
  for (const auto& record : ReadRecords(session.name)) {
    packets.push_back({std::stoi(record[0])});
    EXPECT_TRUE(packets.back().frame.ParseFromString(
        absl::HexStringToBytes(record.at(1))));
  }
  return packets;
}

// What a later release might send: one more field, in every message.
void AddUnknownFields(Message& message) {
  const auto& access = *message.GetReflection();
  access.MutableUnknownFields(&message)->AddLengthDelimited(1000, "later");
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      AddUnknownFields(*access.MutableMessage(&message, field));
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      AddUnknownFields(*access.MutableRepeatedMessage(&message, field, i));
    }
  }
}

// The parameter says whether the recorded side sends unknown fields too.
class V1Session : public testing::TestWithParam<bool> {
 protected:
  void Play(Rig::Packet packet, Rig& rig) const {
    if (GetParam()) AddUnknownFields(packet.frame);
    rig.Deliver(packet);
  }
};

TEST_P(V1Session, ARecordedPullerGetsTheRecordedAnswers) {
  MessageDifferencer compare;
  compare.set_scope(MessageDifferencer::PARTIAL);  // Fields may be added.
  for (const Session& session : Sessions()) {
    SCOPED_TRACE(session.name);
    Rig rig(session.from, session.to);
    rig.Offer();
    for (const Rig::Packet& packet : Transcript(session)) {
      if (packet.frame.has_request()) {
        Play(packet, rig);
        continue;
      }
      if (rig.packets.empty()) rig.source.Pump();
      const v1::Frame& answer = rig.packets.at(0).frame;
      ASSERT_FALSE(answer.reply().has_error()) << answer.DebugString();
      EXPECT_TRUE(compare.Compare(packet.frame, answer))
          << packet.frame.DebugString() << answer.DebugString();
      rig.packets.pop_front();
    }
    EXPECT_EQ(rig.ended.size(), session.from.size());
  }
}

TEST_P(V1Session, ARecordedSourceFillsThePages) {
  for (const Session& session : Sessions()) {
    SCOPED_TRACE(session.name);
    Rig rig(session.from, session.to);
    if (session.from[0].mappable) rig.Offer();  // For the bytes to be there.
    rig.Pull(session.spec);
    for (const Rig::Packet& packet : Transcript(session)) {
      if (packet.frame.has_request()) continue;
      if (const v1::Reply& reply = packet.frame.reply();
          reply.has_negotiated()) {
        EXPECT_EQ(PlanFrom(reply, *rig.to.pool()).value()->digest,
                  reply.negotiated().plan_digest());
      }
      Play(packet, rig);
    }
    EXPECT_TRUE(rig.result.value().ok() && rig.Arrived());
  }
}

INSTANTIATE_TEST_SUITE_P(All, V1Session, testing::Bool(), [](const auto& info) {
  return info.param ? "WithUnknownFields" : "AsRecorded";
});

}  // namespace
}  // namespace kvferry::test
