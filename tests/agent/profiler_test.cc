// NVTX ranges, as a profiler that is linked into the program receives them.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <mutex>

#include "gmock/gmock.h"
#include "tests/agent/rig.h"

namespace kvferry::test {
namespace {

struct Profiler {
  static Profiler& Get() {
    static auto* profiler = new Profiler;
    return *profiler;
  }

  static nvtxRangeId_t Start(const char* name) {
    const std::lock_guard lock(Get().mutex);
    Get().open[++Get().last] = name;
    return Get().last;
  }

  static void End(nvtxRangeId_t range) {
    const std::lock_guard lock(Get().mutex);
    EXPECT_EQ(Get().open.erase(range), 1);
  }

  static int Attach(NvtxGetExportTableFunc_t table_of) {
    NvtxFunctionTable slots = nullptr;
    unsigned size = 0;
    static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
        ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &slots, &size);
    *slots[NVTX_CBID_CORE_RangeStartA] =
        reinterpret_cast<NvtxFunctionPointer>(Start);
    *slots[NVTX_CBID_CORE_RangeEnd] =
        reinterpret_cast<NvtxFunctionPointer>(End);
    return 1;
  }

  static bool Shows(const std::string& name) {
    const std::lock_guard lock(Get().mutex);
    return std::ranges::any_of(
        Get().open, [&](const auto& range) { return range.second == name; });
  }

  std::mutex mutex;
  nvtxRangeId_t last = 0;
  std::map<nvtxRangeId_t, std::string> open;
};

TEST(Profiler, SeesAGpuPoolsOfferAndPullUntilTheyEnd) {
  const Path tcp = {.transports = {"tcp"}};
  const TestPool from(AgentFor(tcp), Home::kGpu);
  const TestPool to(AgentFor(tcp), Home::kGpu);
  std::optional<GpuPause> pause(std::in_place);
  const Offer offer = from.ComputeAndOffer(40, {.label = "a"});
  const Transfer transfer = to.Pull({offer.ticket()}, {.label = "b"});
  EXPECT_TRUE(Profiler::Shows("kvferry offer a"));
  EXPECT_TRUE(Profiler::Shows("kvferry pull b"));
  pause.reset();
  Must(transfer.Wait());
  EXPECT_TRUE(Eventually([] {
    return !Profiler::Shows("kvferry offer a") &&
           !Profiler::Shows("kvferry pull b");
  }));
}

}  // namespace
}  // namespace kvferry::test

extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr =
    kvferry::test::Profiler::Attach;
}
