#include "agent/base/keep.h"

#include <atomic>
#include <memory>

#include "agent/base/latch.h"
#include "gtest/gtest.h"

namespace kvferry {
namespace {

// Whether it is freed once it is no longer needed, and no sooner.
bool KeepsAndFrees() {
  const auto freed = std::make_shared<Latch<bool>>();
  const auto needed = std::make_shared<std::atomic<bool>>(true);
  KeepWhile([needed, thing = std::shared_ptr<void>(nullptr, [freed](void*) {
                       freed->Set(true);
                     })] { return needed->load(); });
  const bool early = freed->WaitFor(Duration()).has_value();
  *needed = false;
  return !early && freed->WaitFor(std::chrono::seconds(30)).has_value();
}

TEST(Keep, FreesAThingOnceItIsNotNeeded) {
  EXPECT_TRUE(KeepsAndFrees());
  EXPECT_TRUE(KeepsAndFrees());
}

TEST(Keep, WorksInTheChildOfAProcessThatKeepsSomething) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer allows no thread after such a fork";
#endif
  const auto needed = std::make_shared<std::atomic<bool>>(true);
  KeepWhile([needed] { return needed->load(); });
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(_exit(KeepsAndFrees() ? 0 : 1), testing::ExitedWithCode(0), "");
  *needed = false;
}

}  // namespace
}  // namespace kvferry
