// The choice of NICs, on a made-up sysfs, and the check of UCX's lanes.
#include "agent/transport/ucx/nics.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_join.h"
#include "agent/base/numa.h"
#include "agent/transport/ucx/rails.h"

namespace kvferry::transport {
namespace {

namespace fs = std::filesystem;

class Sysfs : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root.data()), nullptr); }
  void TearDown() override { fs::remove_all(root); }

  void AddDevice(const fs::path& link, const std::string& place,
                 int node) const {
    const fs::path device = fs::path(root) / "devices" / place;
    fs::create_directories(device);
    std::ofstream(device / "numa_node") << node << "\n";
    fs::create_directories((root / link).parent_path());
    fs::create_directory_symlink(device, root / link);
  }

  void AddNic(const std::string& name, const std::string& place, int node,
              const char* state = "4: ACTIVE", int rate = 400,
              bool given = true) const {
    const fs::path nic = "sys/class/infiniband/" + name;
    AddDevice(nic / "device", place, node);
    Write(nic / "ports/1/state", state);
    Write(nic / "ports/1/rate", std::to_string(rate) + " Gb/sec");
    Write("sys/class/infiniband_verbs/uverbs" + name + "/ibdev", name);
    if (given) Write("dev/infiniband/uverbs" + name, "");
  }

  void Write(const fs::path& file, const std::string& line) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << line << "\n";
  }

  std::string Choose(const std::string& gpu, const char* wanted = "",
                     const NicChoice& choice = {}) const {
    const auto nics = ChooseNics(gpu, choice, wanted, root);
    return nics.ok() ? absl::StrJoin(*nics, " ") : "none";
  }

  void AddServer() const {
    AddNic("a", "pci0/switch0/port2/nic", 0);
    AddNic("b", "pci0/switch0/port3/nic", 0);
    AddNic("c", "pci0/switch1/port0/nic", 0);
    AddNic("d", "pci1/switch0/port0/nic", 1);
    AddDevice("sys/bus/pci/devices/gpu0", "pci0/switch0/port1/gpu", 0);
    AddDevice("sys/bus/pci/devices/gpu1", "pci2/gpu", 1);
  }

  std::string root = testing::TempDir() + "sysfs.XXXXXX";
};

TEST_F(Sysfs, TheNearestOfTheUsableNicsAreChosen) {
  AddNic("down", "pci0/switch0/port1/nic", 0, "1: DOWN");
  AddNic("withheld", "pci0/switch0/port1/other", 0, "4: ACTIVE", 400,
         /*given=*/false);
  EXPECT_EQ(Choose(""), "none");
  AddNic("slow", "pci0/switch0/port4/nic", 0, "4: ACTIVE", 25);
  AddServer();
  EXPECT_EQ(Choose("gpu0"), "a:1 b:1");
  EXPECT_EQ(Choose("gpu1"), "d:1");
  EXPECT_EQ(Choose("gpu0", "eth0,c:1,d:1"), "c:1");
  EXPECT_EQ(Choose("gpu0", "all"), "a:1 b:1");
  EXPECT_EQ(Choose("gpu0", "^a:1"), "b:1");
  EXPECT_EQ(Choose("gpu0", "^a,b,c,d,slow"), "none");
  for (const char* unplaced : {"", "gpu9"})
    EXPECT_EQ(Choose(unplaced), "a:1 b:1 c:1 d:1");
}

TEST_F(Sysfs, LaterTurnsTryThePullersRailsAndThenTheOthers) {
  AddServer();
  EXPECT_EQ(Choose("gpu1", "", {.turn = NicChoice::kSameRails}), "d:1");
  EXPECT_EQ(Choose("gpu0", "", {.turn = NicChoice::kSameRails, .rails = "d:1"}),
            "d:1");
  EXPECT_EQ(Choose("gpu1", "", {.turn = NicChoice::kSameRails, .rails = "d:1"}),
            "none");
  EXPECT_EQ(Choose("gpu0", "", {.turn = NicChoice::kOthers}), "c:1 d:1");
  for (const int turn : {NicChoice::kSameRails, NicChoice::kOthers})
    EXPECT_EQ(Choose("", "", {.turn = turn}), "none");
}

TEST_F(Sysfs, ThreadsKeepToTheAllowedCpusNearAGpu) {
  AddServer();
  const auto near = [&](const std::string& list) {
    Write("sys/bus/pci/devices/gpu0/local_cpulist", list);
    return CpusNear("gpu0", root + "/sys");
  };
  const cpu_set_t allowed = near("");
  const int own = sched_getcpu();
  const cpu_set_t one = near("1020-1022," + std::to_string(own));
  EXPECT_TRUE(CPU_COUNT(&one) == 1 && CPU_ISSET(own, &one));
  for (const char* list : {"1020-1022", "0-1023"}) {
    const cpu_set_t all = near(list);
    EXPECT_TRUE(CPU_EQUAL(&all, &allowed));
  }
}

TEST_F(Sysfs, CoresShareOneCacheOnlyIfItServesThemAll) {
  const std::string sharing =
      "sys/devices/system/cpu/cpu0/cache/index3/shared_cpu_list";
  Write("sys/devices/system/cpu/online", "0-15\n");
  EXPECT_FALSE(CoresShareOneCache(root + "/sys"));
  Write(sharing, "0-7\n");
  EXPECT_FALSE(CoresShareOneCache(root + "/sys"));
  Write(sharing, "0-15\n");
  EXPECT_TRUE(CoresShareOneCache(root + "/sys"));
}

TEST(Rails, AreReadFromOldAndNewVersions) {
  const std::string first =
      "#   lane[0]:  0:rc_verbs/rxe0:1.0 md[0]     -> md[1]/ib/sysdev[255]";
  const Rails old = *Rails::Parse(first + " am\n#   get[0]: 0..<zcopy>..(inf)");
  EXPECT_TRUE(old.reads);
  EXPECT_FALSE(Rails::Parse(first + " am\n#   rma_bw: mds \n")->reads);

  const Rails rails =
      *Rails::Parse(first +
                    " seg 64512 rma_bw#0 am wireup{ud_verbs/rxe0:1}\n"
                    "#   lane[1]: 12:rc_mlx5/a_very_long_name:1.1 md[10] -> "
                    "md[2]/ib/sysdev[3] rma_bw#1\n"
                    "#   lane[2]:  1:ud_verbs/rxe0:1.0 md[5]     -> "
                    "md[5]/ib/sysdev[255] keepalive\n");
  EXPECT_TRUE(rails.reads);
  EXPECT_EQ(rails.names,
            "rc_verbs/rxe0:1 rc_mlx5/a_very_long_name:1 ud_verbs/rxe0:1");
  EXPECT_EQ(rails.local_domains, 0b100'0000'0001);
  EXPECT_EQ(rails.remote_domains, 0b110);
}

TEST(Rails, RefusesWhatIsNotVerbs) {
  EXPECT_EQ(
      Rails::Parse(
          "# lane[0]:  1:tcp/lo.0 md[1] -> md[1]/tcp/sysdev[255] rma_bw#0 am")
          .status()
          .message(),
      "UCX chose tcp/lo, which is not a verbs lane");
  EXPECT_FALSE(Rails::Parse("# lane[0]: rc_verbs").ok());
  EXPECT_FALSE(Rails::Parse("").ok());
}

}  // namespace
}  // namespace kvferry::transport
