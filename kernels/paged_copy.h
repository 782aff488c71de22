// The one kernel operation: a paged strided copy with an optional cast.
// Packing, unpacking, relayout and zeroing are all instances of it.
#ifndef KVFERRY_KERNELS_PAGED_COPY_H_
#define KVFERRY_KERNELS_PAGED_COPY_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/layout.h"

namespace kvferry::kernels {

// What a specialization does to the elements.
enum class Kind : uint8_t {
  kByteCopy,  // Gathers runs of bytes. The axes keep their order in memory.
  kRelayout,  // Reorders elements.
  kCast,      // Changes type or scale, and may reorder too.
  kZero,      // Writes zero bytes.
};

// A copy between two layouts, specialized once and run many times. Immutable,
// so any number of threads may run it.
class PagedCopy {
 public:
  // Picks the specialization. `scaled` says that each Copy brings scales.
  // Returns null where no kernel has exactly these types. Takes about a
  // microsecond, whatever the extents.
  static std::unique_ptr<const PagedCopy> Create(const Shape& shape,
                                                 const Layout& source,
                                                 const Layout& destination,
                                                 bool scaled);

  // A copy that has no source and writes zeros.
  static std::unique_ptr<const PagedCopy> CreateZero(const Shape& shape,
                                                     const Layout& destination);

  virtual ~PagedCopy() = default;

  Kind kind() const { return kind_; }
  const Shape& shape() const { return shape_; }
  const Layout& source() const { return source_; }
  const Layout& destination() const { return destination_; }

 protected:
  PagedCopy(Kind kind, const Shape& shape, const Layout& source,
            const Layout& destination)
      : kind_(kind),
        shape_(shape),
        source_(source),
        destination_(destination) {}

 private:
  Kind kind_;
  Shape shape_;
  Layout source_;
  Layout destination_;
};

// Where one side's tokens are. A token lies in slot position % page_size of
// page pages[position / page_size]. Positions and page sizes are below 2^32.
struct Tokens {
  int64_t PositionOf(int64_t token) const {
    return positions == nullptr ? first + token : positions[first + token];
  }

  // How many tokens from this one on have positions in a row, up to `most`.
  int64_t InARow(int64_t token, int64_t most) const {
    const int64_t start = PositionOf(token);
    if (PositionOf(token + most - 1) == start + most - 1) return most;
    int64_t count = 1;
    while (PositionOf(token + count) == start + count) ++count;
    return count;
  }

  // How many of the next `most` tokens lie before this position.
  int64_t CountBefore(int64_t position, int64_t most) const {
    if (positions == nullptr)
      return std::clamp<int64_t>(position - first, 0, most);
    const int32_t* const begin = positions + first;
    return std::lower_bound(begin, begin + most, position) - begin;
  }

  std::byte* base = nullptr;       // Element zero of page zero. Any alignment.
  const int32_t* pages = nullptr;  // Null stands for 0, 1, 2, ...
  int64_t first = 0;
  const int32_t* positions =
      nullptr;  // They rise. Null stands for 0, 1, 2, ...
};

// One run of a PagedCopy. It owns nothing, and nothing in it is checked. Only
// the named elements are read and written.
struct Copy {
  const PagedCopy* op = nullptr;
  Tokens source;
  Tokens destination;
  int64_t tokens = 0;
  const Scale* scales = nullptr;  // [parts][heads], for a scaled op.
};

// Whether the written bytes will be read again soon.
enum class Stores : uint8_t {
  kCached,     // Yes: a staging buffer, or a small transfer.
  kStreaming,  // No: bypass the cache where that is faster.
};

// Runs the copies on this thread. The stores are fenced on return.
void RunOnCpu(std::span<const Copy> copies, Stores stores);

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_PAGED_COPY_H_
