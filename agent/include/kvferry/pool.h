// One rank's KV memory for one cache group.
#ifndef KVFERRY_POOL_H_
#define KVFERRY_POOL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <string_view>
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/interrupted.h"
#include "kvferry/offer.h"
#include "kvferry/transfer.h"
#include "kvferry/view.h"

namespace kvferry {
namespace api {
class PoolState;
}

struct PoolOptions {
  std::string model;  // Both sides must say the same; include the revision.
  std::vector<Part> parts;
  // This worker among all that share a request, over all kinds of parallelism.
  // Required where a part has a shard.
  std::optional<int> rank;
  std::optional<int> ranks;
  Interrupted interrupted;  // While it waits for a sidecar.
};

struct OfferOptions {
  // The block table: entry i holds the tokens from i * page size on. Entries
  // wholly outside [first_token, tokens) are ignored. Copied by the call.
  std::span<const int64_t> pages;
  int64_t tokens = 0;
  int64_t first_token = 0;  // For a sliding window.
  absl::Duration lease = absl::Seconds(30);
  std::string tag;                  // Must equal the pull's.
  std::optional<std::string> name;  // Gives the ticket Ticket(issuer, name).
  // How many of the pool's layers are written so far. The default is all.
  std::optional<int> ready_layers;
  Stream stream;  // The pages are read only after the work queued on it.
  // Makes an offer that grows: so many tokens are written so far, and `pages`
  // need cover only those. `ready_layers` then starts at 0. See Offer::Extend.
  std::optional<int64_t> ready_tokens;
  std::string label;  // The caller's name for it, in logs, errors and traces.
};

struct PullOptions {
  std::span<const int64_t> pages;  // As in OfferOptions, with no page twice.
  std::optional<int64_t> tokens;   // The default is all that were offered.
  int64_t first_token = 0;         // For a sliding window.
  int64_t skip_tokens = 0;         // A prefix that is already there.
  absl::Duration timeout = absl::Seconds(10);
  std::string tag;
  bool lossy = false;   // Allow a cast that rounds or saturates.
  bool verify = false;  // Check a digest of every chunk.
  bool keep = false;    // Do not release the offers.
  Stream stream;        // The pages are written only after the work on it.
  std::string label;    // As in OfferOptions.
};

// The fields mean what they do in OfferOptions.
struct SaveOptions {
  std::span<const int64_t> pages;
  int64_t tokens = 0;
  int64_t first_token = 0;
  std::string tag;
  Stream stream;
};

// The fields mean what they do in PullOptions.
struct LoadOptions {
  std::span<const int64_t> pages;
  std::optional<int64_t> tokens;
  int64_t first_token = 0;
  int64_t skip_tokens = 0;
  std::string tag;
  bool lossy = false;
  Stream stream;
  // For another program's file of block-paged tensors, which does not say whose
  // cache it is; and which of its sequences to take, if it has several.
  std::optional<std::string> model;
  std::optional<int64_t> sequence;
};

// Copies share one pool. It stays registered until Close, or until the last
// copy is dropped and its offers and pulls have ended. Thread-safe, and only
// Save, Load and Close block.
class Pool {
 public:
  explicit Pool(std::shared_ptr<api::PoolState> state);

  // A secret from which Ticket derives the ticket of any named offer.
  const std::string& issuer() const;

  // Lets peers that may connect ask for the issuer by Agent::Lookup, until the
  // pool closes. No two pools of an agent, or of a sidecar, have one label.
  absl::Status Publish(std::string_view label) const;

  // Promises the pages unchanged until the offer ends.
  absl::StatusOr<kvferry::Offer> Offer(const OfferOptions& options) const;

  // Fills pages from one ticket per prefill rank, then releases every ticket.
  // An error from this call itself has written and released nothing.
  absl::StatusOr<Transfer> Pull(std::span<const std::string> tickets,
                                const PullOptions& options) const;

  // Says that this rank will not pull these offers.
  absl::Status Release(std::span<const std::string> tickets) const;

  // Writes a request's cache to a Hurray file, atomically and durably. After an
  // error, an older file at the path is as it was.
  absl::Status Save(const std::string& path, const SaveOptions& options) const;

  // Fills pages from one saved file per rank, with a pull's conversions and
  // refusals. A damaged file gives kDataLoss, and nothing is written.
  absl::StatusOr<Report> Load(std::span<const std::string> paths,
                              const LoadOptions& options) const;

  // Revokes the pool's offers and cancels its pulls. Returns once the memory
  // is no longer used and the views' owners have been dropped.
  void Close() const;

 private:
  std::shared_ptr<api::PoolState> state_;
};

}  // namespace kvferry

#endif  // KVFERRY_POOL_H_
