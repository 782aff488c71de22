// Direct use: another process's pages, read where they lie.
#ifndef KVFERRY_BORROW_H_
#define KVFERRY_BORROW_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kvferry/interrupted.h"
#include "kvferry/view.h"

namespace kvferry {
namespace api {
class BorrowState;
}

struct BorrowOptions {
  std::string model;
  std::string tag;
  int rank = 0;
  int ranks = 1;
  absl::Duration timeout = absl::Seconds(10);  // For each blocking call.
  Interrupted interrupted;
};

// Copies share one loan. Dropping the last releases the offer. Thread-safe.
class Borrowed {
 public:
  explicit Borrowed(std::shared_ptr<api::BorrowState> state);

  // Read-only views of the source's whole pool, with its shard and scales.
  // Each view's owner keeps the mapping alive, even after Close.
  const std::vector<Part>& parts() const;

  // The offer's block table. Entries before first_token's page are -1.
  const std::vector<int64_t>& pages() const;
  int64_t tokens() const;
  int64_t first_token() const;

  // Asks the source whether the offer still holds. If it does, all that was
  // read before this call is right. Blocks.
  absl::Status Check(const Interrupted& interrupted = {}) const;

  // Check, then release. Later calls give the same result.
  absl::Status Close(const Interrupted& interrupted = {}) const;

 private:
  std::shared_ptr<api::BorrowState> state_;
};

}  // namespace kvferry

#endif  // KVFERRY_BORROW_H_
