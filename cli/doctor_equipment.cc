// What `kvferry doctor` learns of this host without trying a transport.
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "agent/device/cuda_device.h"
#include "agent/transport/ucx/build.h"
#include "agent/transport/ucx/nics.h"
#include "cli/doctor.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using trial::FormatBytes;

// What a few links need of it. Containers usually have 64 MiB.
constexpr int64_t kLittleDevShm = 16 << 20;

constexpr char kRaiseMemlock[] =
    "lift the memlock limit: `ulimit -l unlimited`, Docker's `--ulimit "
    "memlock=-1`, or in a pod the IPC_LOCK capability or LimitMEMLOCK=infinity "
    "for the container runtime";

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool HasEntries(const char* folder) {
  std::error_code error;
  return !std::filesystem::is_empty(folder, error) && !error;
}

void AddReason(std::optional<Finding>& finding, const std::string& why,
               const std::string& fix) {
  if (!finding) {
    finding = Finding::Fails(why, fix);
    return;
  }
  finding->detail += Cat("; ", why);
  finding->fixes.push_back(fix);
}

}  // namespace

Equipment Equipment::Survey() {
  Equipment found{
      .ucx_library = transport::UcxLibrary(),
      .ucx_modules = transport::UcxModules(),
      .rdma_in_sysfs = HasEntries("/sys/class/infiniband"),
      .rdma_device = transport::HasRdmaDevice(),
      .rdma_ports = transport::ChooseNics("", {}, Variable("UCX_NET_DEVICES"))};
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                      limit.rlim_cur != RLIM_INFINITY) {
    found.memlock_bytes = limit.rlim_cur;
  }
  std::ifstream("/sys/module/nvidia/version") >> found.gpu_driver;
  while (
      (found.why_no_gpu = device::CudaDeviceUuid(found.gpus).error).empty()) {
    ++found.gpus;
  }
  if (struct statvfs room = {};
      access("/dev/shm", W_OK) == 0 && statvfs("/dev/shm", &room) == 0) {
    found.dev_shm_free_bytes = room.f_bavail * room.f_frsize;
  }
  return found;
}

void Equipment::Describe(Chart& chart) const {
  const auto fact = [&](const char* name, const std::string& value) {
    chart.Fact("host", name, value);
  };
  fact("kvferry", std::string(Version()));
  fact("ucx", Cat(transport::UcxVersion(), " from ", ucx_library, ", with ",
                  ucx_modules.empty()
                      ? "no modules"
                      : Cat("the modules ", absl::StrJoin(ucx_modules, ", "))));
  fact("rdma", !rdma_device      ? "no device"
               : rdma_ports.ok() ? absl::StrJoin(*rdma_ports, ", ")
                                 : "no active port");
  fact("memlock", memlock_bytes ? FormatBytes(*memlock_bytes) : "unlimited");
  fact("gpu", Cat(gpus, " usable, with ",
                  gpu_driver.empty() ? "no NVIDIA driver in /sys/module"
                                     : Cat("driver ", gpu_driver)));
  fact("dev_shm", dev_shm_free_bytes
                      ? Cat(FormatBytes(*dev_shm_free_bytes), " free")
                      : "not writable");
}

std::optional<Finding> Equipment::LacksForRdma() const {
  std::optional<Finding> finding;
  if (!rdma_device && rdma_in_sysfs) {
    AddReason(
        finding,
        "the host has an RDMA NIC, but /dev/infiniband does not show it",
        "pass the device in: Docker's `--device /dev/infiniband`, or in a "
        "pod the RDMA device plugin's resource. On a bare host, "
        "`modprobe ib_uverbs`");
  } else if (!rdma_device) {
    AddReason(finding, "there is no RDMA device",
              "it needs an InfiniBand or RoCE NIC, with its driver loaded and "
              "/dev/infiniband in the container");
  } else if (!rdma_ports.ok()) {
    AddReason(finding, "no RDMA port is active",
              "see `rdma link`; check the cable, and for InfiniBand the subnet "
              "manager");
  }
  if (!ucx_modules.contains("ib")) {
    AddReason(
        finding, "this UCX was built without verbs",
        "install kvferry's wheel, or a UCX that was configured --with-verbs");
  }
  if (finding && rdma_in_sysfs && memlock_bytes) {
    finding->fixes.emplace_back(kRaiseMemlock);
  }
  return finding;
}

std::optional<Finding> Equipment::LacksForCuda() const {
  if (gpus > 0) return std::nullopt;
  if (absl::StrContains(why_no_gpu, "built without CUDA")) {
    return Finding::Fails("this kvferry was built without CUDA",
                          "install the CUDA Toolkit 12.8 or later, and build "
                          "with -DKVFERRY_CUDA=ON");
  }
  return Finding::Fails(
      why_no_gpu,
      gpu_driver.empty()
          ? "it needs an NVIDIA GPU, with its driver loaded; see `nvidia-smi`"
          : Cat("give this process the GPU: Docker's `--gpus`, a pod's "
                "nvidia.com/gpu or DRA claim, and CUDA_VISIBLE_DEVICES. If it "
                "has it, upgrade the driver from ",
                gpu_driver));
}

void Equipment::Advise(Transport kind, Finding& finding) const {
  auto& fixes = finding.fixes;
  if (kind == Transport::kRdma) {
    if (memlock_bytes) fixes.emplace_back(kRaiseMemlock);
    if (gpus > 0 && !ucx_modules.contains("cuda")) {
      fixes.emplace_back(
          "GPU pools will stream through host memory; for GPUDirect, install a "
          "UCX that was configured --with-cuda");
    }
  }
  if (!finding.failed()) return;

  switch (kind) {
    case Transport::kShm:
      if (dev_shm_free_bytes.value_or(0) < kLittleDevShm) {
        fixes.emplace_back(
            "make room in /dev/shm: Docker's `--shm-size`, or in a pod an "
            "emptyDir with `medium: Memory` mounted there");
      }
      if (fixes.empty()) {
        fixes.emplace_back(
            "check `ulimit -n` and any UCX_POSIX_ variable, that /proc is "
            "mounted, and that memfd_create is allowed");
      }
      return;
    case Transport::kCudaIpc:
      fixes.emplace_back(
          "let both processes see the GPU and share /dev/shm, and turn MIG "
          "off");
      return;
    case Transport::kRdma:
      fixes.emplace_back(
          "test the fabric with `ib_write_bw`. Name the ports that reach each "
          "other in UCX_NET_DEVICES, and for RoCE check UCX_IB_GID_INDEX");
      return;
    case Transport::kTcp:
      if (!HasEntries("/sys/class/net")) {
        fixes.emplace_back("mount /sys, where UCX finds network interfaces");
      }
      return;
    case Transport::kGrpc:
      return;
  }
}

Finding ExaminePorts(const PortRange& ports) {
  // From the kernel's tables, so that it opens no port.
  std::set<int> taken;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
      std::string number;
      std::string local;
      std::string remote;
      std::string state;
      std::istringstream(line) >> number >> local >> remote >> state;
      if (state != "0A") continue;  // Listening.
      const int port =
          std::stoi(local.substr(local.find(':') + 1), nullptr, 16);
      if (port >= ports.first && port <= ports.last) taken.insert(port);
    }
  }
  const int64_t free = ports.last - ports.first + 1 - std::ssize(taken);
  if (free == 0) {
    return Finding::Fails(
        Cat("every port of ", ports.ToString(), " is in use"),
        "widen the range: tcp takes a port while it sets up a link");
  }
  return Finding::Works(
      Cat(free, " of the ports ", ports.ToString(), " are free"));
}

}  // namespace kvferry::cli
