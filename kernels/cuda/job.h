// The work of one kernel launch, as the host writes it and the GPU reads it.
#ifndef KVFERRY_KERNELS_CUDA_JOB_H_
#define KVFERRY_KERNELS_CUDA_JOB_H_

#include <cstddef>
#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/layout.h"

namespace kvferry::kernels::cuda {

inline constexpr int kWarpShift = 5;
inline constexpr int kWarpThreads = 32;

// A block has to find room on an SM beside the engine's.
inline constexpr int kBlockThreads = 256;

// A thread copies one unit of this many tokens at a time. It loads them all
// before it stores any, which is what hides the latency of memory.
inline constexpr int kTokensPerThread = 8;

// The elements in a unit of Method::kPatch. With the tokens they make a square.
inline constexpr int kLineElements = kTokensPerThread;

// Every count and index is below this. Offsets in bytes have 64 bits.
inline constexpr int64_t kMaxCount = 1U << 30U;

// Divides numbers below 2^31 by a multiplication and a shift.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value) : value_(value) {
    while ((uint64_t{1} << shift_) < value) ++shift_;
    multiplier_ = (((uint64_t{1} << shift_) - value) << 32U) / value + 1;
  }

  KVFERRY_HOST_DEVICE uint32_t value() const { return value_; }

  // Returns the remainder, and leaves the quotient in `n`.
  KVFERRY_HOST_DEVICE uint32_t Split(uint32_t& n) const {
    const auto high = static_cast<uint32_t>(uint64_t{n} * multiplier_ >> 32U);
    const uint32_t whole = n;
    n = (high + n) >> shift_;
    return whole - n * value_;
  }

 private:
  uint32_t value_ = 1;
  uint32_t multiplier_ = 1;
  uint32_t shift_ = 0;
};

// Tables are named by their offset in the launch's buffer, so that the buffer
// can be copied to the GPU as it is. Offset zero stands for none.
struct Side {
  std::byte* base = nullptr;  // A source without one reads as zeros.
  int64_t page = 0;
  int64_t slot = 0;
  // Zero where a unit is contiguous. Otherwise the slots are, as in transposed
  // keys, and this is the stride between the elements of a unit.
  int64_t column = 0;
  Divisor page_size;
  // A token's position within `table` is this plus its number, or plus its
  // entry in `positions`. The sum may wrap.
  uint32_t first = 0;
  uint32_t table = 0;
  uint32_t positions = 0;
  Type type = Type::kOpaque;
  uint8_t element_bytes = 1;
};

struct UnitAxis {
  Divisor extent;
  uint32_t scale = 0;
  int64_t source = 0;
  int64_t destination = 0;
};

enum class Method : uint8_t {
  kMove,     // A unit is one aligned access of `unit_bytes`.
  kPatch,    // A unit is kLineElements. Casts, transposes, or both.
  kElement,  // A unit is one element, which is cast. Needs no alignment.
};

// Tokens of one Copy. They are cut into tasks, each for one warp, whose threads
// lie along the units first and then along the tokens.
struct Job {
  static constexpr int kMaxAxes = 7;

  uint32_t end_task = 0;  // The tasks of this job and all before it.
  uint32_t tasks = 0;
  uint32_t tokens = 0;
  uint32_t units = 0;      // In a token.
  Divisor unit_tiles;      // Tasks that lie side by side in a token.
  uint32_t scales = 0;     // An offset, as for the tables.
  uint8_t unit_shift = 0;  // Log2 of a task's threads along the units.
  Method method = Method::kMove;
  uint8_t unit_bytes = 0;
  bool casts = false;
  uint32_t axis_count = 0;
  Side source;
  Side destination;
  UnitAxis axes[kMaxAxes];  // From the innermost out.
};

// What a kernel can do. Each includes the one before, and takes more registers.
enum class Repertoire : uint8_t {
  kMoves,  // With no table of positions.
  kCasts,  // Between types of up to 16 bits, with no transposition.
  kAll,
};
inline constexpr Repertoire kRepertoires[] = {
    Repertoire::kMoves, Repertoire::kCasts, Repertoire::kAll};

inline Repertoire RepertoireFor(const Job& job) {
  if (job.method == Method::kMove)
    return (job.source.positions | job.destination.positions) == 0
               ? Repertoire::kMoves
               : Repertoire::kCasts;
  const auto plain = [](const Side& side) {
    return side.column == 0 && side.element_bytes <= 2;
  };
  return plain(job.source) && plain(job.destination) ? Repertoire::kCasts
                                                     : Repertoire::kAll;
}

// A launch's buffer starts with its jobs, and ends with their tables.
struct Launch {
  uint32_t jobs = 0;
  uint32_t tasks = 0;
  uint32_t tables_begin = 0;
  Repertoire repertoire = Repertoire::kMoves;
};

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_JOB_H_
