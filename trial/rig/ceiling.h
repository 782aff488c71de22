// The fastest plain way to move the same bytes: a copy on as many threads as a
// pull uses, or for a path over the network, 1 to 8 sockets.
#ifndef KVFERRY_TRIAL_RIG_CEILING_H_
#define KVFERRY_TRIAL_RIG_CEILING_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "trial/rig/link.h"

namespace kvferry::trial {

class Ceiling {
 public:
  // Each tries its ways, and keeps the fastest. Runs take turns along buffers
  // of at least `working_set` bytes.
  static absl::StatusOr<Ceiling> Best(const Link& link, int64_t bytes,
                                      int64_t working_set);
  // In huge pages. The targets for one host are set against this.
  static absl::StatusOr<Ceiling> OneMemcpy(int64_t bytes, int64_t working_set);

  // Such as "4 sockets".
  const std::string& name() const { return way_.name; }

  // Moves the bytes, and gives the seconds that it took.
  absl::StatusOr<double> Run();

 private:
  struct Way {
    std::string name;
    // From this offset of the source.
    std::function<absl::Status(int64_t at, std::span<std::byte> into)> move;
  };

  static Way Copy(const Memory& from, int threads, bool streaming);
  static absl::StatusOr<Ceiling> Choose(const std::vector<Way>& ways, Memory to,
                                        int64_t bytes);

  Way way_;
  Memory to_;
  int64_t bytes_ = 0;
  int64_t at_ = 0;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_CEILING_H_
