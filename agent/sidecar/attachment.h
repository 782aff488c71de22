// What an agent that is attached to a sidecar keeps in the engine's process.
#ifndef KVFERRY_AGENT_SIDECAR_ATTACHMENT_H_
#define KVFERRY_AGENT_SIDECAR_ATTACHMENT_H_

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/api/backend.h"
#include "agent/config/allow_list.h"
#include "agent/core/offer_names.h"
#include "agent/sidecar/client.h"

namespace kvferry::sidecar {

// A pool, as each sidecar in turn is told of it. Thread-safe.
class SidecarPool {
 public:
  SidecarPool(wire::Command command, api::Owners held)
      : command_(std::move(command)), held_(std::move(held)) {}

  // The latest issuer. Earlier ones stay valid as strings.
  const std::string& issuer_text() const { return *issuer_text_; }

  // After its withdrawal, blocks until the engine may free the memory.
  void AwaitUnmapped() { unmapped_.WaitFor(kForever); }

 private:
  friend class Attachment;

  absl::StatusOr<core::Issuer> issuer() const;
  void SetIssuer(absl::StatusOr<core::Issuer> issuer);
  bool on_gpu() const;

  const wire::Command command_;
  // GPU memory, which must outlive the sidecar's mapping of it.
  api::Owners held_;
  Latch<absl::Status> first_answer_;
  Latch<bool> unmapped_;
  // These two are under the attachment's lock.
  Time introduced_;
  std::map<std::string, wire::Command> labels_;
  mutable std::mutex mutex_;
  absl::StatusOr<core::Issuer> issuer_;
  std::list<std::string> issuer_texts_;
  std::atomic<const std::string*> issuer_text_ = nullptr;
};

// Thread-safe.
class Attachment {
 public:
  // What a sidecar says of itself.
  struct Terms {
    wire::Welcome welcome;
    config::DialPolicy dial;
  };

  Attachment(const std::string& path, std::optional<uid_t> trusted);

  // These two block, so never on the client's thread.
  absl::Status Start();
  void Close();

  // The latest. Earlier ones stay valid.
  const Terms& terms() const { return *latest_terms_; }

  // Tells this sidecar of the pool, and each later one. Blocks.
  absl::Status Register(const std::shared_ptr<SidecarPool>& pool,
                        const Interrupted& interrupted);
  void Withdraw(uint64_t pool);
  // Likewise, of a label.
  absl::Status Publish(SidecarPool& pool, const std::string& label);

  // Of an open pool, at the present sidecar. Where that could not take the
  // pool, this asks it again now and then, without waiting.
  absl::StatusOr<core::Issuer> IssuerOf(
      const std::shared_ptr<SidecarPool>& pool);

  // For the tickets of a pull that died with a sidecar.
  void SendToNextSidecar(wire::Command command);

  // Has the sidecar count it, if it is a refusal. Gives the status back.
  absl::Status Counted(absl::Status status);

  struct Reply {
    wire::Event event;
    std::shared_ptr<Files> files;
  };
  // Blocks for the answer. A command with no id is given one.
  absl::StatusOr<Reply> Ask(wire::Command command, Duration timeout,
                            const Interrupted& interrupted = {});

  // For streams and snapshots, which are this process's own business. It is
  // gone once the agent has closed.
  absl::StatusOr<std::weak_ptr<device::Device>> DeviceFor(
      const Location& location);

  const api::ForkGuard fork_guard;
  const SteadyClock clock;
  const std::shared_ptr<api::Completions> completions =
      std::make_shared<api::Completions>();
  telemetry::Counters counters;
  core::OfferNames names{clock};
  api::Admission admission{{}, counters};
  Client client;

 private:
  void OnAttached(const wire::Welcome& welcome);
  void OnDetached();
  absl::Status Introduce(const std::shared_ptr<SidecarPool>& pool);

  std::atomic<const Terms*> latest_terms_ = nullptr;
  std::mutex mutex_;
  std::list<Terms> terms_;
  std::map<uint64_t, std::shared_ptr<SidecarPool>> pools_;
  // GPU pools that the sidecar may still have mapped.
  std::vector<std::shared_ptr<SidecarPool>> withdrawn_;
  std::vector<wire::Command> for_next_sidecar_;
  std::mutex devices_mutex_;
  bool devices_closed_ = false;
  std::map<std::pair<Location::Kind, int>, std::shared_ptr<device::Device>>
      devices_;
};

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_ATTACHMENT_H_
