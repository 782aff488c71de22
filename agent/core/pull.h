// The life of one pull.
//
//             all sources answered         all jobs done
//   gathering --------------------> moving -------------> stopping --> final
//       '--------- failure, cancel or deadline ----------->'   no write is left
//
// A job reads one source's share, streamed or in place. Where a source fails,
// its share is dealt to the others that hold the same heads.
#ifndef KVFERRY_AGENT_CORE_PULL_H_
#define KVFERRY_AGENT_CORE_PULL_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/base/clock.h"
#include "agent/core/pool.h"
#include "agent/core/progress.h"
#include "agent/core/wire.h"
#include "kvferry/transfer.h"

namespace kvferry::core {

inline constexpr size_t kMaxTickets = 1024;
// A pull's request ids are below this.
inline constexpr uint64_t kPullIds = 1 << 20;

struct PullSpec {
  PoolPtr pool;
  std::vector<Ticket> tickets;
  std::vector<int64_t> pages;
  std::optional<int64_t> tokens;
  int64_t first_token = 0;
  int64_t skip_tokens = 0;
  std::string tag;
  bool lossy = false;
  bool verify = false;
  bool keep = false;
  bool gated = false;  // No write before OnPagesFree.
  Time started;
  Time deadline;
  int64_t slice_bytes = 8 << 20;  // Of one read in place.
};

// A source's pool, as this process can address it.
struct Mapping {
  std::vector<std::byte*> regions;
  Location location;
  std::string transport;
  std::vector<std::shared_ptr<const void>> owners;
  v1::Memory memory;  // What was mapped.
};

// One batch of copies into the pull's pages.
struct Write {
  enum class From { kNothing, kMapping, kChunk };
  From from = From::kNothing;
  int job = -1;
  plan::Slice slice;
  int64_t bytes = 0;
  int64_t total_bytes = 0;  // Of its whole job.
  int source = -1;
};

// Not thread-safe, and does no I/O. Events may come late, twice or never; after
// the final state they do nothing. `source` counts the spec's tickets.
class Pull {
 public:
  // None of these may call back into the pull.
  class Effects {
   public:
    virtual ~Effects() = default;
    virtual void Send(int source, v1::Request request) = 0;
    // True if the copies have ended on return. Otherwise OnWritten follows.
    virtual bool Copy(const plan::Copies& copies, const Write& write) = 0;
    // The destination's lowest `layers` layers have arrived, were read while
    // their offers held, and are not written again.
    virtual void OnLayers(int layers) = 0;
    // Exactly once. The pages are not written again.
    virtual void OnFinal(absl::StatusOr<Report> result) = 0;
    // After OnFinal, for each source, unless the spec says keep.
    virtual void Release(int source) = 0;
  };

  struct Standing {
    std::string_view state;  // "waiting", "moving" or "stopping".
    // On the wire. Both are zero until it moves.
    int64_t bytes = 0;
    int64_t bytes_done = 0;
  };

  Pull(PullSpec spec, const Clock& clock, Effects& effects);

  const PullSpec& spec() const { return spec_; }
  bool final() const { return state_ == State::kFinal; }
  // The result is settled, so a write may leave its copies undone.
  bool stopping() const { return state_ >= State::kStopping; }
  Standing standing() const;

  // With `digests`, the link may damage bytes unseen, so chunks are checked.
  void OnNegotiated(int source, plan::PlanPtr plan, std::string transport,
                    bool digests = false);
  // `mapping` comes with a grant that can be read in place.
  void OnReply(int source, const v1::Reply& reply,
               std::shared_ptr<const Mapping> mapping);
  // The payload stays valid until the write that this starts has ended.
  void OnChunk(int source, uint64_t id, const Chunk& chunk);
  void OnWritten(const Write& write, const absl::Status& status);
  void OnPagesFree();

  // Somebody waits for layers. Those that are read in place are then confirmed
  // as they arrive, and not only at the end.
  void WantLayers();
  // The source is gone, or refuses.
  void OnLost(int source, const absl::Status& why);
  // The source has fallen silent, or is heard again.
  void OnStalled(int source, bool stalled);
  // Forgets all dealings with a source that has granted nothing yet, so that
  // they can start again on another connection. False if it is too late.
  bool Restart(int source);
  // Call it by the deadline.
  void Tick();
  void Fail(const absl::Status& why);

 private:
  enum class State { kGathering, kMoving, kStopping, kFinal };
  struct Source {
    enum class State { kNegotiating, kOpening, kGranted, kUnneeded, kLost };
    State state = State::kNegotiating;
    bool stalled = false;
    bool opened = false;
    bool digests = false;
    absl::Status error;
    plan::PlanPtr plan;
    std::string transport;
    uint64_t serial = 0;
    int64_t first_token = 0;
    int64_t tokens = 0;
    int ready_layers = 0;
    std::vector<int32_t> table;
    std::shared_ptr<const Mapping> mapping;
  };
  struct Job {
    enum class State { kRunning, kConfirming, kDone, kFailed, kReplaced };
    int source;
    plan::Walk walk;
    State state = State::kRunning;
    int64_t next = 0;  // In place: where the next read starts.
    Progress received;
    Progress written;
    int writes = 0;

    // In place: the source has said that its offer held up to `confirmed`, and
    // the request with the id `check` asks about all up to `checked`.
    int64_t confirmed = 0;
    int64_t checked = 0;
    uint64_t check = 0;
  };

  // pull.cc: the states.
  void Advance();
  void Gather();
  void Move();
  void Stop(const absl::Status& result);
  void Finish();
  void Lose(int source, const absl::Status& why);
  absl::Status Admit(Source& source, const v1::Grant& grant,
                     std::shared_ptr<const Mapping> mapping);
  absl::Status CheckTickets(int source) const;
  absl::Status ChooseTokens();
  absl::Status CheckTokens(const Source& source) const;
  std::string PeerName(int source) const;
  v1::Request RequestTo(int source, uint64_t id) const;

  // pull_jobs.cc: the work.
  absl::StatusOr<std::vector<plan::PlanPtr>> Deal(const plan::Selection& wanted,
                                                  bool use_stalled) const;
  void StartJobs(const std::vector<plan::PlanPtr>& shares);
  void StopFetch(int index);
  Job* FindJob(int source, uint64_t id);
  void Drive(int index);
  void CheckLayers(Job& job);
  void Replace(int index);
  void Start(Write write);
  void PublishLayers();
  Report MakeReport() const;
  plan::Pages pages() const { return {spec_.pool->regions, table_.data()}; }

  PullSpec spec_;
  const Clock& clock_;
  Effects& effects_;
  State state_ = State::kGathering;
  absl::Status result_;
  std::vector<Source> sources_;
  std::deque<Job> jobs_;
  int64_t begin_ = 0;  // The tokens to write.
  int64_t end_ = 0;
  std::vector<int32_t> table_;
  int writes_ = 0;
  bool erasing_ = false;
  int layers_ = 0;  // Last published.
  bool layers_wanted_ = false;
  uint64_t last_check_ = kPullIds / 2;  // The ids of jobs are below it.
  int64_t kept_bytes_ =
      0;  // Of published layers, from jobs that were replaced.
  plan::Copies copies_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_PULL_H_
