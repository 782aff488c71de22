// The log's C++ interface, and ranges of ports.
#include <vector>

#include "agent/base/address.h"
#include "agent/telemetry/log.h"
#include "tests/core/status_matcher.h"

namespace kvferry::test {
namespace {

using telemetry::Log;

TEST(Logging, ASinkGetsWholeLinesFromTheChosenLevelOn) {
  std::vector<std::string> lines;
  SetLogSink([&](const LogRecord& record) {
    lines.push_back(Cat(record.source, "|", record.message));
  });
  ASSERT_TRUE(ConfigureLogging({.level = " Info", .format = "json"}).ok());
  EXPECT_TRUE(Fails(ConfigureLogging({.level = "off", .format = "xml"}),
                    Code::kInvalidArgument, "\"xml\"; choose from text, json"));
  Log(LogLevel::kDebug, "hidden");
  Log(LogLevel::kInfo, "two\nlines ", 2);
  SetLogSink(nullptr);
  EXPECT_EQ(lines, std::vector<std::string>{R"(kvferry|two\x0alines 2)"});

  testing::internal::CaptureStderr();
  Log(LogLevel::kInfo, "\"\\\xff");
  ASSERT_TRUE(ConfigureLogging({.level = "warn", .format = "text"}).ok());
  Log(LogLevel::kInfo, "hidden");
  Log(LogLevel::kWarning, "shown");
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with(
      R"("message":"\"\\\\xff"})"
      "\nkvferry: warning: shown\n"));
  EXPECT_EQ(lines.size(), 1);
}

TEST(AddressRange, ReadsAsPeopleWriteIt) {
  for (const auto& [text, canonical] :
       std::vector<std::pair<std::string, std::string>>{
           {"0.0.0.0:7400-7407", "0.0.0.0:7400-7407"},
           {"[0:0::1]:1 - 65535", "[::1]:1-65535"},
           {"My-Host:7400-7400", "my-host:7400"},
           {"a-b:0", "a-b:0"}}) {
    EXPECT_EQ(AddressRange::Parse(text).value().ToString(), canonical);
  }
  for (const char* text : {"7400-7407", "a-b", ":1-2", "::1:2-3", "a:1--2"}) {
    EXPECT_FALSE(AddressRange::Parse(text).ok()) << text;
  }
}

}  // namespace
}  // namespace kvferry::test
