// The life of one pull.
//
//             all sources answered         all jobs done
//   gathering --------------------> moving -------------> stopping --> final
//       '--------- failure, cancel or deadline ----------->'   no write is left
//
// A job reads one source's share, streamed or in place. A share of an offer
// that grows waits, and gives a job for each part that becomes ready. Where a
// source fails, its share is dealt to the others that hold the same heads and
// tokens.
#ifndef KVFERRY_AGENT_CORE_PULL_H_
#define KVFERRY_AGENT_CORE_PULL_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ranges>
#include "agent/base/clock.h"
#include "agent/base/transports.h"
#include "agent/core/granted_table.h"
#include "agent/core/pool.h"
#include "agent/core/progress.h"
#include "agent/core/stages.h"
#include "agent/core/task.h"
#include "agent/core/wire.h"
#include "agent/plan/cover.h"
#include "kvferry/transfer.h"

namespace kvferry::core {

inline constexpr size_t kMaxTickets = 1024;
// A pull's request ids are below this.
inline constexpr uint64_t kPullIds = 1 << 20;

struct PullSpec {
  uint64_t id = 0;  // An older pull has a lower one.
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

// What a puller and one source have agreed on.
struct Terms {
  plan::PlanPtr plan;
  Transport stream = Transport::kGrpc;
  bool digests = false;  // The link may damage bytes unseen.
  v1::Open open;         // It asks for what the best way to move needs.
};

// How a puller can take what a grant offers, other than as chunks on the link.
struct Reach {
  Transport transport{};
  // The id of the slots that it can read. Zero to read the pool in place.
  uint32_t slots = 0;
  uint32_t lanes = 0;  // The id of the lanes that carry the pages, if any do.
  bool joint = false;  // It reads in step with other ranks of its agent.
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
    // These three are true if the task has ended on return. Otherwise OnWritten
    // follows.
    virtual bool Read(int source, const Task& task) = 0;
    virtual bool Unpack(int source, const Task& task, const Chunk& chunk) = 0;
    virtual bool Zero(const plan::Copies& copies, const Task& task) = 0;
    // What was announced from the source must end soon, whatever that does.
    virtual void Recall(int /*source*/) {}
    // The result is settled, so reads may end with their copies undone.
    virtual void OnStopping() {}
    // How many chunks have come from the source, for this pull and for others.
    virtual uint64_t ChunksFrom(int /*source*/) const { return 0; }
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
    Stage stage;
    Duration waited;  // In that stage, in all.
  };

  Pull(PullSpec spec, const Clock& clock, Effects& effects);

  const PullSpec& spec() const { return spec_; }
  bool final() const { return state_ == State::kFinal; }
  bool stopping() const { return state_ >= State::kStopping; }
  Standing standing() const;
  // The first of its invariants that does not hold, or null.
  const char* BrokenInvariant() const;

  void OnNegotiated(int source, Terms terms);
  // `reach` comes only with a grant.
  void OnReply(int source, const v1::Reply& reply,
               std::optional<Reach> reach = {});
  void OnChunk(int source, uint64_t id, const Chunk& chunk);
  // These positions follow on a lane. Unless it gives nothing, the caller
  // writes them, and calls OnWritten.
  std::optional<Task> OnAnnounced(int source, uint64_t id,
                                  const plan::Slice& slice);
  // kUnavailable, kAborted and kDataLoss are the source's failures, and others
  // the pull's.
  void OnWritten(const Task& task, const absl::Status& status);
  void OnPagesFree();

  // Somebody waits for layers. Those that are read in place are then confirmed
  // as they arrive, and not only at the end.
  void WantLayers();
  // The source is gone, or refuses.
  void OnLost(int source, const absl::Status& why);
  // The source has fallen silent, or is heard again.
  void OnStalled(int source, bool stalled);
  // Starts again with a source, on another connection. What it had yet to send
  // is fetched then, unless another source has it. False if that is too late.
  bool Restart(int source);
  bool Granted(int source) const {
    return sources_[source].state == Source::State::kGranted;
  }
  bool Opened(int source) const { return sources_[source].opened; }
  // Call it by the deadline.
  void Tick();
  void Fail(const absl::Status& why);

 private:
  enum class State { kGathering, kMoving, kStopping, kFinal };
  struct Source {
    // Its link is broken while it waits for Restart or OnLost.
    enum class State {
      kBroken,
      kNegotiating,
      kOpening,
      kGranted,
      kUnneeded,
      kLost
    };
    State state = State::kNegotiating;
    bool stalled = false;
    bool opened = false;
    absl::Status error;
    plan::PlanPtr plan;
    Transport transport =
        Transport::kGrpc;  // Of the stream, or the read in place.
    bool digests = false;

    uint64_t serial = 0;
    int64_t first_token = 0;
    int64_t tokens = 0;
    uint32_t ranks = 0;
    bool grows = false;
    int64_t ready_tokens = 0;
    int ready_layers = 0;
    std::optional<GrantedTable> in_place;
    uint32_t slots = 0;
    uint32_t lanes = 0;
    bool joint = false;
  };

  struct Job {
    enum class State { kRunning, kConfirming, kDone, kFailed, kReplaced };
    int source;
    std::shared_ptr<const plan::Walk> walk;
    Time resumed;  // Since when it has had bytes ready.
    State state = State::kRunning;
    int64_t next = 0;  // The end of the tasks that have started.
    Progress received;
    Progress written;
    int writes = 0;

    // It reads memory of the source, in place or in slots, which may be reused.
    bool reads = false;
    // If so: the source has said that its offer held up to `confirmed`, and
    // the request with the id `check` asks about all up to `checked`.
    int64_t confirmed = 0;
    int64_t checked = 0;
    uint64_t check = 0;
    Task task;  // The latest, as in Reader.
  };

  // pull.cc: the states.
  void Advance();
  void Move();
  void Stop(const absl::Status& result);
  void Finish();
  void Lose(int source, const absl::Status& why);
  void FailJobs(int source);
  absl::Status Admit(int source, const v1::Grant& grant,
                     std::optional<Reach> reach);
  std::string PeerName(int source) const;
  v1::Request RequestTo(int source, uint64_t id) const;

  void SendFetch(int source, uint64_t id, v1::Fetch fetch);
  void SendStop(int source, uint64_t id);

  // pull_shares.cc: who is read for what.
  void Gather();
  absl::Status CheckApart(int source) const;
  bool Joins() const;
  absl::Status ChooseTokens();
  absl::StatusOr<std::vector<plan::Share>> Deal(const plan::Selection& heads,
                                                const plan::TokenSet& tokens,
                                                bool use_stalled) const;
  void StartWhatIsReady();
  void Replace(int index);

  // pull_jobs.cc: the work.
  void StartJob(plan::Share share);
  int64_t EndOfReady(const Job& job) const;
  auto first_open_job() const { return jobs_.begin() + first_open_; }
  void StopFetch(int index);
  Job* FindJob(int source, uint64_t id);
  static bool Fits(const Job& job, const plan::Slice& slice);
  void Drive(int index);
  void CheckLayers(Job& job);
  void ReadInPlace(int index);
  // Valid until the next call.
  const Task& NextTask(int index, const plan::Slice& slice);
  void Account(const Task& task, bool ended);
  void PublishLayers();

  // pull_report.cc: what it says of itself.
  // What it waits for now, and from which source if any.
  std::pair<Stage, int> WaitsFor() const;
  StageTimes TimesNow() const;
  void EnterStage();
  absl::Status TimedOut() const;
  Report MakeReport() const;

  // Job i has the id i + 1, and checks have those above kTableId.
  static constexpr uint64_t kOpenId = 0;
  static constexpr uint64_t kTableId = kPullIds / 2;

  PullSpec spec_;
  const Clock& clock_;
  Effects& effects_;
  State state_ = State::kGathering;
  absl::Status result_;
  std::vector<Source> sources_;
  std::vector<plan::Share> waiting_;
  std::deque<Job> jobs_;
  int first_open_ = 0;  // The jobs before it are done or replaced.
  int64_t begin_ = 0;   // The tokens to write.
  int64_t end_ = 0;
  Table table_;
  int writes_ = 0;
  bool erasing_ = false;
  int layers_ = 0;  // Last published.
  bool layers_wanted_ = false;
  uint64_t last_check_ = kTableId;
  // Of published layers, from jobs that were replaced.
  int64_t kept_bytes_ = 0;

  StageTimes times_;
  // When the stage was entered: its source, and the chunks that had come from
  // it.
  int awaited_source_ = -1;
  uint64_t chunks_before_ = 0;
  int own_chunks_ = 0;  // From that source, since then.
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_PULL_H_
