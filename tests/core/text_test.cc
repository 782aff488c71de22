// Text that people type, and text that peers send.
#include "agent/base/address.h"
#include "agent/base/status.h"
#include "agent/config/allow_list.h"
#include "agent/core/ticket.h"
#include "agent/core/wire.h"
#include "gtest/gtest.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

using namespace std::string_view_literals;
using Pairs = std::vector<std::pair<std::string_view, std::string_view>>;

TEST(Address, HasOneSpellingForEachHost) {
  for (const auto& [text, canonical] :
       Pairs{{"10.0.0.7:7400", "10.0.0.7:7400"},
             {"Pod-1.Prefill.SVC:80", "pod-1.prefill.svc:80"},
             {"[FD00:0::1]:65535", "[fd00::1]:65535"},
             {"[::ffff:10.0.0.7]:1", "10.0.0.7:1"},
             {"::1", "[::1]:9"},
             {"[::1]", "[::1]:9"},
             {"name", "name:9"}}) {
    EXPECT_EQ(Address::Parse(text, 9).value().ToString(), canonical);
  }
}

TEST(Address, RefusesAnythingButAHostAndAPort) {
  for (const std::string_view text :
       {""sv, "name"sv, ":80"sv, "name:"sv, "name:65536"sv, "name:-1"sv,
        "name:80x"sv, "unix:/run/a:80"sv, "dns:///name:80"sv, "a b:80"sv,
        "user@name:80"sv, "127.1:80"sv, "0x7f000001:80"sv, "2130706433:80"sv,
        "010.0.0.1:80"sv, "10.0.0.1\0x:80"sv, "[fe80::1%eth0]:80"sv}) {
    EXPECT_TRUE(Fails(Address::Parse(text).status(), Code::kInvalidArgument,
                      "write it like"))
        << text;
  }
}

TEST(Address, KnowsLoopback) {
  for (const char* host :
       {"127.9.0.1", "::1", "::ffff:127.0.0.1", "LocalHost"}) {
    EXPECT_TRUE(Address::Parse(host, 0)->loopback()) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "localhost.example"}) {
    EXPECT_FALSE(Address::Parse(host, 0)->loopback()) << host;
  }
}

TEST(AllowList, MatchesRangesAndWholeLabels) {
  const std::vector<std::string> entries = {
      "10.16.0.0/12", " 192.0.2.7\r", "fd00::/8", "*.Prefill.svc", "router."};
  const auto list = config::AllowList::Parse(entries).value();
  for (const char* host :
       {"10.16.0.0", "10.31.255.255", "::ffff:10.17.0.1", "192.0.2.7",
        "fdff::1", "a.prefill.svc", "A.b.PREFILL.svc.", "router"}) {
    EXPECT_TRUE(list.Allows(*Address::Parse(host, 1))) << host;
  }
  for (const char* host :
       {"10.15.255.255", "10.32.0.0", "192.0.2.6", "fe00::1", "::10.17.0.1",
        "prefill.svc", "notprefill.svc", "a.prefill.svc.example", "a.router"}) {
    EXPECT_FALSE(list.Allows(*Address::Parse(host, 1))) << host;
  }
}

TEST(AllowList, AllOfIpv6HoldsNoIpv4Address) {
  const std::vector<std::string> entries = {"::/0"};
  const auto list = config::AllowList::Parse(entries).value();
  EXPECT_TRUE(list.Allows(*Address::Parse("[fd00::1]:1")));
  EXPECT_FALSE(list.Allows(*Address::Parse("10.0.0.1:1")));
}

TEST(AllowList, RefusesWhatItCannotMatch) {
  for (const std::string entry :
       {"", "*", "*.", ".svc", "a.*.svc", "10.0.0.0/33", "10.0.0.0/-1",
        "10.0.0.0/", "10.0.0/8", "::/129", "name/8", "name:80", "*.10.0.0.1"}) {
    EXPECT_TRUE(Fails(config::AllowList::Parse({&entry, 1}).status(),
                      Code::kInvalidArgument, "allow_peers has"))
        << entry;
  }
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  for (const auto& [text, shown] :
       Pairs{{"plain é 模型 🙂", "plain é 模型 🙂"},
             {"a\r\n\0\x7f"sv, R"(a\x0d\x0a\x00\x7f)"},
             {"\x1b[2J", R"(\x1b[2J)"},
             {"\xc2\x9b", R"(\xc2\x9b)"},          // A C1 control.
             {"\xe2\x80\xa8", R"(\xe2\x80\xa8)"},  // A line separator.
             {"\xc0\xaf", R"(\xc0\xaf)"},          // Overlong.
             {"\xed\xa0\x80", R"(\xed\xa0\x80)"},  // A surrogate.
             {"\xf4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},
             {"\xe6\xa8", R"(\xe6\xa8)"}}) {
    EXPECT_EQ(Printable(text), shown);
  }
}

TEST(Ticket, AnyDamageIsRefusedWithoutShowingTheSecret) {
  const core::Issuer issuer{{{"10.0.0.7", 7400}, 1, 2}, {3}};
  const std::string ticket = issuer.Named("a").ToString();
  EXPECT_TRUE(core::Ticket::Parse(" " + ticket + "\r\n").ok());
  for (size_t i = 0; i < ticket.size(); ++i) {
    std::string changed = ticket;
    changed[i] = changed[i] == '1' ? '2' : '1';
    for (const std::string& text : {changed, ticket.substr(0, i)}) {
      const absl::Status status = core::Ticket::Parse(text).status();
      EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
      EXPECT_FALSE(Fails(status, status.code(), ticket.substr(40, 8)));
    }
  }
  EXPECT_TRUE(Fails(core::Ticket::Parse(issuer.ToString()).status(),
                    Code::kInvalidArgument, "is not a kvferry ticket"));
}

TEST(Frames, NoFlippedBitPasses) {
  v1::Frame frame;
  frame.mutable_request()->set_credit(3);
  const std::string sealed = core::SealFrame(frame);
  for (size_t bit = 0; bit < 8 * sealed.size(); ++bit) {
    std::string damaged = sealed;
    damaged[bit / 8] ^= 1 << bit % 8;
    EXPECT_TRUE(absl::IsDataLoss(core::ParseFrame(damaged).status())) << bit;
  }
}

}  // namespace
}  // namespace kvferry::test
