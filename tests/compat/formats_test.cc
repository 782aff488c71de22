#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "agent/base/status.h"
#include "google/protobuf/text_format.h"
#include "kvferry/v1/sidecar.pb.h"
#include "tests/compat/records.h"
#include "tests/core/rig.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

TEST(V1, IssuersGiveTheRecordedTickets) {
  for (const auto& record : ReadRecords("tickets")) {
    const auto issuer = core::Issuer::Parse(record.at(1)).value();
    const core::Origin& origin = issuer.origin;
    EXPECT_EQ(Cat(origin.address.ToString(), " ", origin.incarnation, " ",
                  origin.pool),
              record.at(0));
    EXPECT_EQ(issuer.Named(record.at(2)).ToString(), record.at(3));
    EXPECT_TRUE(core::Ticket::Parse(record.at(3)).value().named);
    const auto unnamed = core::Ticket::Parse(record.at(4)).value();
    EXPECT_FALSE(unnamed.named);
    EXPECT_EQ(issuer.Unnamed(unnamed.key).ToString(), record.at(4));
  }
}

TEST(V1, MessagesKeepTheirMeaning) {
  for (const auto& record : ReadRecords("messages")) {
    v1::Frame meant;
    ASSERT_TRUE(
        google::protobuf::TextFormat::ParseFromString(record[0], &meant));
    EXPECT_EQ(absl::BytesToHexString(meant.SerializeAsString()), record.at(1))
        << record[0];
  }
}

void ListFields(const google::protobuf::Message& message,
                std::set<const google::protobuf::FieldDescriptor*>& seen) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const auto* field : fields) {
    seen.insert(field);
    if (field->message_type() == nullptr) continue;
    ListFields(field->is_repeated()
                   ? reflection.GetRepeatedMessage(message, field, 0)
                   : reflection.GetMessage(message, field),
               seen);
  }
}

TEST(V1, EveryFieldOfAFrameIsRecorded) {
  std::set<const google::protobuf::FieldDescriptor*> seen;
  for (const auto& record : ReadRecords("messages")) {
    v1::Frame frame;
    ASSERT_TRUE(frame.ParseFromString(absl::HexStringToBytes(record.at(1))));
    ListFields(frame, seen);
  }
  std::set types = {v1::Frame::descriptor()};
  for (const auto* field : seen) types.insert(field->message_type());
  types.erase(nullptr);
  for (const google::protobuf::Descriptor* type : types) {
    for (int i = 0; i < type->field_count(); ++i) {
      EXPECT_TRUE(seen.contains(type->field(i))) << type->field(i)->full_name();
    }
  }
}

TEST(V1, TheSidecarsFieldsKeepTheirNumbersAndTypes) {
  std::map<std::string, std::vector<std::string>> recorded;
  for (const auto& record : ReadRecords("sidecar"))
    recorded[record[0]] = record;
  std::map<std::string, std::vector<std::string>> found;
  const auto& file = *v1::sidecar::Command::descriptor()->file();
  for (int i = 0; i < file.message_type_count(); ++i) {
    const google::protobuf::Descriptor& type = *file.message_type(i);
    std::vector<std::string>& words = found[Cat(type.full_name())];
    words.emplace_back(type.full_name());
    for (int j = 0; j < type.field_count(); ++j) {
      const google::protobuf::FieldDescriptor& field = *type.field(j);
      words.push_back(
          Cat(field.name(), " ", field.number(), " ", field.type_name()));
    }
  }
  EXPECT_EQ(found, recorded);
}

TEST(V1, AnotherVersionOrARequiredFeatureIsRefused) {
  v1::Hello hello;
  hello.set_version(1);
  hello.add_transports("one that is yet to be written");
  EXPECT_TRUE(core::CheckHello(hello, "the source").ok());
  hello.add_required_features("growing offers");
  EXPECT_TRUE(Fails(core::CheckHello(hello, "the source"), Code::kUnimplemented,
                    "the source requires the feature \"growing offers\""));
  hello.set_version(2);
  EXPECT_TRUE(Fails(core::CheckHello(hello, "the puller"), Code::kUnimplemented,
                    "the puller speaks protocol version 2"));
  EXPECT_TRUE(Fails(core::Ticket::Parse("kvf2/10.0.0.7:7400/AAAA").status(),
                    Code::kInvalidArgument, "version"));
}

TEST(V1, AnUnknownRequestIsRefusedAndTheSessionGoesOn) {
  Rig rig({{}}, {});
  v1::Request request;
  // The id 7, and an empty body in field 100.
  ASSERT_TRUE(request.ParseFromString(absl::HexStringToBytes("0807a20600")));
  rig.source.OnRequest(0, request);
  const v1::Reply& reply = rig.packets.at(0).frame.reply();
  EXPECT_EQ(reply.id(), 7);
  EXPECT_TRUE(Fails(core::StatusOf(reply), Code::kUnimplemented, "upgrade"));
  rig.Offer();
  rig.Pull();
  rig.Close();
  EXPECT_TRUE(rig.Arrived());
}

}  // namespace
}  // namespace kvferry::test
