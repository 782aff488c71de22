// The contents of a made-up KV cache. Every row of `dim` elements follows from
// its request, token, layer, part and head, so that any process can check any
// pool by itself. It shares no code with the library's kernels.
#ifndef KVFERRY_TRIAL_POOLS_PATTERN_H_
#define KVFERRY_TRIAL_POOLS_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kvferry/view.h"
#include "trial/pools/spec.h"

namespace kvferry::trial {

// What a destination is filled with before a pull.
inline constexpr std::byte kPoison{0xa5};
void Poison(std::span<std::byte> bytes);

struct Request {
  int64_t id = 0;
  int64_t tokens = 0;
  std::span<const int64_t> pages;
};

class Pattern {
 public:
  // The values of `origin`, as a pool like `holder` stores them.
  Pattern(const PoolSpec& origin, const PoolSpec& holder);

  // Writes the request's tokens, and zeroes the rest of its last page.
  void Fill(std::span<const Part> parts, const Request& request) const;

  // Whether the request's pages are as Fill leaves them. kDataLoss names the
  // first row that is not.
  absl::Status Check(std::span<const Part> parts, const Request& request) const;

  // Whether they hold only kPoison.
  absl::Status CheckPoisoned(std::span<const Part> parts,
                             const Request& request) const;

 private:
  enum class Job { kFill, kCheck, kCheckPoisoned };
  struct Values {
    uint64_t seed = 0;
    int width = 0;
    std::vector<std::byte> table;  // Each row is a window into this.
  };

  absl::Status Visit(Job job, std::span<const Part> parts,
                     const Request& request) const;
  absl::Status VisitView(Job job, const Part& part, size_t index,
                         const Request& request) const;

  std::map<std::string, Values> values_;  // By part.
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_PATTERN_H_
