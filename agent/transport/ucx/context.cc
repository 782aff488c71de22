#include "agent/transport/ucx/context.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/telemetry/log.h"
#include "agent/transport/ucx/log.h"

namespace kvferry::transport {
namespace {

struct Setting {
  std::string name;
  std::string value;
  bool optional = false;  // Some versions refuse the name.
};
using Settings = std::vector<Setting>;

// A segment of 64 KiB or more can crash UCX. The window stays below the queue's
// 32 places, since a sender that finds it full cannot sleep.
// Not the segment size of 0.1.0, which then refuses the link before it would
// map our queue with no guard.
constexpr UcxContext::Tuning kShm = {.flow = {62 << 10, 20, true},
                                     .segment_bytes = (63 << 10) + 64};

// A chunk is packed straight into one of UCX's registered buffers.
constexpr UcxContext::Tuning kRdma = {.flow = {62 << 10, 32},
                                      .segment_bytes = 63 << 10,

                                      .verbs = true};

// Old versions take a transport's setting only without its prefix, and new ones
// only with it. Old ones ignore the other spelling, and the newest refuse it.
void AddBothWays(Settings& settings, const std::string& prefix,
                 const Settings& unprefixed) {
  for (const Setting& setting : unprefixed) {
    settings.push_back({setting.name, setting.value, /*optional=*/true});
    settings.push_back({prefix + setting.name, setting.value});
  }
}

Settings ShmSettings() {
  Settings settings = {
      // Not sysv, whose segments every user of the group can read.
      {"TLS", "posix"},
      {"SHM_DEVICES", "all"},
      {"RNDV_THRESH", "inf"},
      // Nothing here needs registering, and with its cache on, UCX 1.13 never
      // frees a worker's 2 MiB pool of headers.
      {"RCACHE_ENABLE", "n"},
      // Plain SEG_SIZE is another setting, of UCP itself.
      {"MM_SEG_SIZE", Cat(kShm.segment_bytes)}};
  AddBothWays(
      settings, "MM_",
      {{"FIFO_SIZE", "32"}, {"RX_BUFS_GROW", "36"}, {"HUGETLB_MODE", "no"}});
  return settings;
}

Settings RdmaSettings(const std::string& nics, Side side, bool gpus) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  // Only UCX's second set of protocols spreads a get over rails, and uses the
  // registration that it is given. The first looks it up in a cache.
  const bool modern = major > 1 || minor >= 16;
  Settings settings = {
      // cuda_copy moves nothing here, but UCX knows GPU memory only through it.
      {"TLS", gpus ? "rc,cuda_copy" : "rc"},
      {"NET_DEVICES", nics},
      {"RNDV_THRESH", "inf"},
      // The session has pings of its own. UCX's would add a datagram lane, on
      // which 1.13 aborts if a link is closed before it has connected.
      {"KEEPALIVE_INTERVAL", "inf"},
      {"PROTO_ENABLE", modern ? "y" : "n"},
      {"PROTO_EMULATION_ENABLE", "n", /*optional=*/true},
      {"MAX_RNDV_RAILS", modern ? "4" : "0"},
      {"MAX_RMA_RAILS", "4", /*optional=*/true},
      {"ZCOPY_THRESH", "1"},  // Gets land in the pool, with no buffer between.
      {"RC_SEG_SIZE", Cat(kRdma.segment_bytes)},
      // The defaults would lock 256 MiB for each NIC of each link.
      {"IB_RX_QUEUE_LEN", "128"},
      {"IB_RX_BUFS_GROW", "144"},
      // A full window, and sent chunks whose completion is not yet signalled,
      // fit in the first buffers. Later ones might pass the memlock limit.
      {"IB_TX_BUFS_GROW", "64"},
      {"RC_TX_CQ_MODERATION", "8"},
      // The default leaves it off on most Intel hosts.
      {"IB_PCI_RELAXED_ORDERING", "try", /*optional=*/true}};
  // With UCP's cache, 1.13 never frees a worker's 2 MiB pool of headers.
  settings.push_back({"RCACHE_ENABLE", "n"});
  // The NIC's own cache keeps a closed pool registered, and its keys valid.
  if (modern || side == Side::kSource) {
    settings.push_back({"REG_METHODS", "direct", /*optional=*/true});
  } else {
    // It lets go only of what is unmapped. A closed link's buffers would stay
    // locked in the heap.
    settings.push_back({"ALLOC", "mmap"});
    settings.push_back({"ALLOC_PRIO", "mmap"});
  }
  return settings;
}

absl::StatusOr<std::shared_ptr<UcxContext>> StartContext(
    Transport kind, const Settings& settings,
    const UcxContext::Tuning& tuning) {
  KVFERRY_RETURN_IF_ERROR(CheckRoomForFiles(kFilesForUcx));
  KVFERRY_RETURN_IF_ERROR(CheckRoomForThreads(1));
  const CloseOnExec private_files;
  ucp_config_t* config = nullptr;
  ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) return UcxError("read its settings", status);
  const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> owner(
      config, ucp_config_release);
  for (const auto& [name, value, optional] : settings) {
    status = ucp_config_modify(config, name.c_str(), value.c_str());
    if (status != UCS_OK && !optional)
      return UcxError(Cat("set ", name), status);
  }
  // Without the RMA feature, UCX serves no emulated get, which it would not
  // check against any bounds.
  ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES |
                                       UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                         .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                         // Other threads register pools and destroy workers.
                         .mt_workers_shared = 1};
  if (tuning.verbs) params.features |= UCP_FEATURE_RMA;
  ucp_context_h handle = nullptr;
  status = ucp_init(&params, config, &handle);
  if (status != UCS_OK) return UcxError("start", status);
  telemetry::Log(telemetry::Level::kInfo, "started UCX ",
                 ucp_get_version_string(), " for ", Name(kind));
  return std::make_shared<UcxContext>(handle, tuning);
}

}  // namespace

absl::StatusOr<std::shared_ptr<UcxContext>> UcxContext::CreateShm() {
  return StartContext(Transport::kShm, ShmSettings(), kShm);
}

absl::StatusOr<std::shared_ptr<UcxContext>> UcxContext::CreateRdma(
    const std::string& nics, Side side, bool gpus) {
  auto context =
      StartContext(Transport::kRdma, RdmaSettings(nics, side, gpus), kRdma);
  if (context.ok()) (*context)->nics = nics;
  return context;
}

absl::Status UcxError(std::string_view action, ucs_status_t status) {
  const std::string said = TakeUcxError();
  return Unavailable("UCX failed to ", action, ": ", ucs_status_string(status),
                     said.empty() ? "" : Cat(" (", Printable(said), ")"));
}

}  // namespace kvferry::transport
