// `kvferry bench` over real verbs. Like verbs_test.cc, which has its main, it
// runs only in the guest.
#include <gmock/gmock.h>

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "tests/rdma/prefill.h"

namespace kvferry::test {
namespace {

// The table of `kvferry bench`, which checks every byte that it pulls.
std::string Bench(const std::string& program, const std::string& options) {
  setenv("UCX_NET_DEVICES", "^rxe2", 1);
  const std::string command =
      "'" KVFERRY_BUILD_DIR "/" + program +
      "' bench --transport rdma --size 2MiB --rounds 2 " + options;
  // NOLINTNEXTLINE(bugprone-command-processor): all of it is the test's text.
  FILE* output = popen(command.c_str(), "r");
  std::string table;
  for (int c = 0; (c = std::fgetc(output)) != EOF;)
    table += static_cast<char>(c);
  EXPECT_EQ(pclose(output), 0);
  std::cout << table;
  return table;
}

TEST(Bench, SaysWhichWayHostPagesCame) {
  EXPECT_THAT(
      Bench("bin/kvferry", "--piece 256,32KiB"),
      testing::AllOf(testing::ContainsRegex("256 B pieces +[0-9]+ +staged"),
                     testing::ContainsRegex("32 KiB pieces +[0-9]+ +gets")));
}

TEST(Bench, UsesTheNicsThatAreNamed) {
  for (const auto& [used, idle] :
       {std::pair("rxe0", "rxe1"), {"rxe1", "rxe0"}}) {
    const std::array before = {PacketsFor(used), PacketsFor(idle)};
    Bench("bin/kvferry", absl::StrCat("--piece 32KiB --prefill-nics ", used,
                                      ":1 --decode-nics ", used, ":1"));
    EXPECT_GT(PacketsFor(used) - before[0], 1000);
    EXPECT_LT(PacketsFor(idle) - before[1], 100);
  }
}

TEST(Bench, TakesGpuMemory) {
  EXPECT_THAT(Bench("stand-in/bin/kvferry", "--piece 4KiB --memory cuda"),
              testing::ContainsRegex("4 KiB pieces +[0-9]+ +staged"));
}

}  // namespace
}  // namespace kvferry::test
