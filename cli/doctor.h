// The parts of `kvferry doctor`.
#ifndef KVFERRY_CLI_DOCTOR_H_
#define KVFERRY_CLI_DOCTOR_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/base/transports.h"
#include "cli/remote.h"

namespace kvferry::cli {

struct Finding {
  enum class Verdict { kWorks, kLikely, kFails };

  static Finding Works(std::string detail) {
    return {Verdict::kWorks, std::move(detail)};
  }
  // Nothing speaks against it, but it could not be tried.
  static Finding Likely(std::string detail) {
    return {Verdict::kLikely, std::move(detail)};
  }
  static Finding Fails(std::string why, std::string fix) {
    return {Verdict::kFails, std::move(why), {std::move(fix)}};
  }

  bool failed() const { return verdict == Verdict::kFails; }

  Verdict verdict = Verdict::kFails;
  std::string detail;
  std::vector<std::string> fixes;  // Where it works, they would make it better.
};

// Hears of each thing as soon as it is known, since a trial can take a while.
class Chart {
 public:
  virtual ~Chart() = default;
  // `section` is "host" or "peer".
  virtual void Fact(const std::string& section, const std::string& name,
                    const std::string& value) = 0;
  // Of a transport, or of another check in docs/monitoring.md.
  virtual void Check(const std::string& name, const Finding& finding) = 0;
};

// What this process has, and may use.
struct Equipment {
  static Equipment Survey();

  void Describe(Chart& chart) const;
  // Every reason that is known without trying. Nothing where there is none.
  std::optional<Finding> LacksForRdma() const;
  std::optional<Finding> LacksForCuda() const;
  // Adds what else is worth a look, after a trial.
  void Advise(Transport kind, Finding& finding) const;

  std::string ucx_library;
  std::set<std::string> ucx_modules;
  bool rdma_in_sysfs = false;
  bool rdma_device = false;
  absl::StatusOr<std::vector<std::string>> rdma_ports;
  std::optional<int64_t> memlock_bytes;  // Nothing for no limit.
  std::string gpu_driver;                // Its version, if it is loaded.
  int gpus = 0;
  std::string why_no_gpu;
  std::optional<int64_t> dev_shm_free_bytes;  // Nothing where it is unwritable.
};

using Kinds = std::set<Transport>;

// Moves pages to a child process, over loopback.
void ExamineHere(const Equipment& equipment, const Kinds& kinds,
                 Duration timeout, Chart& chart);

// Sets up a session with the peer over each transport. `options` are those that
// an agent here would have.
void ExaminePeer(const Equipment& equipment, const Remote& peer,
                 const AgentOptions& options, const Kinds& kinds, Chart& chart);

// Whether any of the ports is free for a tcp link.
Finding ExaminePorts(const PortRange& ports);

// Whether an agent with these files would take another that has the same.
Finding ExamineCertificate(const Tls& tls);

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_DOCTOR_H_
