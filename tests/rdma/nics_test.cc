// The choice of NICs, on a made-up sysfs, and the check of UCX's lanes.
#include "agent/transport/ucx/nics.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_join.h"
#include "agent/transport/ucx/lanes.h"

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
              const char* state = "4: ACTIVE") const {
    const fs::path nic = "class/infiniband/" + name;
    AddDevice(nic / "device", place, node);
    fs::create_directories(root / nic / "ports/1");
    std::ofstream(root / nic / "ports/1/state") << state << "\n";
  }

  std::string Choose(const std::set<std::string>& gpus,
                     const char* wanted = "") const {
    const auto nics = ChooseNics(gpus, wanted, root);
    return nics.ok() ? absl::StrJoin(*nics, " ") : nics.status().ToString();
  }

  std::string root = testing::TempDir() + "sysfs.XXXXXX";
};

TEST_F(Sysfs, TheNearestActiveNicsAreChosen) {
  AddNic("down", "pci0/switch0/port1/nic", 0, "1: DOWN");
  EXPECT_EQ(Choose({}), "UNAVAILABLE: no RDMA port is active; see `rdma link`");
  AddNic("a", "pci0/switch0/port2/nic", 0);
  AddNic("b", "pci0/switch0/port3/nic", 0);
  AddNic("c", "pci0/switch1/port0/nic", 0);
  AddNic("d", "pci1/switch0/port0/nic", 1);
  AddDevice("bus/pci/devices/gpu0", "pci0/switch0/port1/gpu", 0);
  AddDevice("bus/pci/devices/gpu1", "pci2/gpu", 1);
  EXPECT_EQ(Choose({"gpu0"}), "a:1 b:1");
  EXPECT_EQ(Choose({"gpu1"}), "d:1");
  EXPECT_EQ(Choose({"gpu0", "gpu1"}), "a:1 b:1 d:1");
  EXPECT_EQ(Choose({"gpu0"}, "eth0,c:1,d:1"), "c:1");
  EXPECT_EQ(Choose({"gpu0"}, "all"), "a:1 b:1");
  for (const auto& unplaced : {std::set<std::string>{}, {""}, {"gpu9"}}) {
    EXPECT_EQ(Choose(unplaced), "a:1 b:1 c:1 d:1");
  }
}

TEST(Lanes, AreReadFromOldAndNewVersions) {
  const std::string first =
      "#   lane[0]:  0:rc_verbs/rxe0:1.0 md[0]     -> md[1]/ib/sysdev[255]";
  const Lanes old = *Lanes::Parse(first + " am\n#   get[0]: 0..<zcopy>..(inf)");
  EXPECT_TRUE(old.reads);
  EXPECT_FALSE(Lanes::Parse(first + " am\n#   rma_bw: mds \n")->reads);

  const Lanes rails =
      *Lanes::Parse(first +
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

TEST(Lanes, RefusesWhatIsNotVerbs) {
  EXPECT_EQ(
      Lanes::Parse(
          "# lane[0]:  1:tcp/lo.0 md[1] -> md[1]/tcp/sysdev[255] rma_bw#0 am")
          .status()
          .message(),
      "UCX chose tcp/lo, which is not a verbs lane");
  EXPECT_FALSE(Lanes::Parse("# lane[0]: rc_verbs").ok());
  EXPECT_FALSE(Lanes::Parse("").ok());
}

}  // namespace
}  // namespace kvferry::transport
