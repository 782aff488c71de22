// Walks the page tables, and queues pieces for the vector kernels. The queue
// lets those prefetch across pages and across copies.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "hwy/cache_control.h"
#include "kernels/axes.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/tiles.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"
#include "kernels/specialization.h"

namespace kvferry::kernels {
namespace cpu {
namespace {

constexpr Scale kUnscaled;

// Longer rows are cut, so that the prefetch distance is the same for all.
constexpr int64_t kMaxRowBytes = 2048;
constexpr int64_t kPrefetchBytes = 8192;
constexpr int kMaxAhead = 32;
constexpr int kBatchPieces = 96;
constexpr int kMaxStrands = 16;

// Casts need subnormals and rounding to nearest, which the calling thread may
// have changed: inference engines often flush subnormals to zero.
class DefaultFloatMode {
#ifdef __SSE__
 public:
  DefaultFloatMode() {
    if (changed()) _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (changed()) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kDefault = _MM_MASK_MASK;

  bool changed() const { return (saved_ & ~_MM_EXCEPT_MASK) != kDefault; }

  unsigned saved_ = _mm_getcsr();
#endif
};

// One side's place in its page table.
class Cursor {
 public:
  Cursor(const Tokens& tokens, const Layout& layout, int64_t offset)
      : tokens_(tokens),
        base_(tokens.base + offset),
        page_size_(layout.page_size),
        page_stride_(layout.page),
        slot_stride_(layout.slot),
        index_(tokens.first / layout.page_size),
        slot_(tokens.first % layout.page_size) {}

  // How many of the next `most` tokens are neighbours in one page.
  int64_t Together(int64_t most) {
    if (tokens_.positions == nullptr) return std::min(most, page_size_ - slot_);
    const auto position = static_cast<uint32_t>(tokens_.PositionOf(0));
    index_ = position / static_cast<uint32_t>(page_size_);
    slot_ = position - index_ * page_size_;
    return tokens_.InARow(0, std::min(most, page_size_ - slot_));
  }

  // Whether the next `tokens` look like having no neighbours in their pages.
  bool Scattered(int64_t tokens) const {
    return page_size_ == 1 || (tokens > 2 && tokens_.InARow(0, 2) == 1 &&
                               tokens_.InARow(1, 2) == 1);
  }

  // The address of the token that is this far past the next.
  std::byte* At(int64_t token) const {
    const auto position = static_cast<uint32_t>(tokens_.PositionOf(token));
    const int64_t index = position / static_cast<uint32_t>(page_size_);
    return Address(index, position - index * page_size_);
  }

  bool InPageOf(const Cursor& other) const {
    return Address(index_, 0) == other.Address(other.index_, 0);
  }

  // Returns the address of the next slot, and moves on by `slots`.
  std::byte* Take(int64_t slots) {
    std::byte* const address = Address(index_, slot_);
    tokens_.first += slots;
    slot_ += slots;
    if (slot_ == page_size_) {
      slot_ = 0;
      ++index_;
    }
    return address;
  }

 private:
  std::byte* Address(int64_t index, int64_t slot) const {
    const int64_t page =
        tokens_.pages == nullptr ? index : tokens_.pages[index];
    return base_ + page * page_stride_ + slot * slot_stride_;
  }

  Tokens tokens_;
  std::byte* base_;
  int64_t page_size_;
  int64_t page_stride_;
  int64_t slot_stride_;
  int64_t index_;
  int64_t slot_;
};

// What is left of a copy whose tokens are each one piece.
struct Strand {
  Cursor from;
  Cursor to;
  int64_t tokens;
  int64_t run;
  const Scale* scales;
};

class Runner {
 public:
  explicit Runner(Stores stores) : stores_(stores) {}

  void Run(const Copy& copy) {
    const Specialization& op = Specialization::Of(copy);
    const Tokens& source =
        op.kind() == Kind::kZero ? copy.destination : copy.source;
    const Scale* const scales = op.scaled() ? copy.scales : &kUnscaled;
    const Specialization::Loops& loops = op.LoopsFor(copy);
    for (int64_t phase = 0; phase < loops.token.phases; ++phase) {
      const int64_t d = phase * loops.token.phase_step;
      Cursor from(source, op.source(), d ? DimOffset(op.source(), d) : 0);
      Cursor to(copy.destination, op.destination(),
                d ? DimOffset(op.destination(), d) : 0);
      for (int64_t left = copy.tokens; left > 0;) {
        const int64_t slots = to.Together(from.Together(left));
        if (&loops != loops_ || slots != nest_.slots) {
          loops_ = &loops;
          Use(slots == loops.full_nest.slots
                  ? loops.full_nest
                  : MakeNest(op, loops.token.axes, slots));
        }
        if (slots == 1 && nest_.loops.size() == 0 && nest_.run <= max_row_ &&
            (from.Scattered(left) || to.Scattered(left))) {
          AddStrand({from, to, left, nest_.run, scales});
          break;
        }
        Braid();
        const Piece first{from.Take(slots), to.Take(slots), nest_.run, scales};
        if (nest_.loops.size() == 0) {
          Add(first);
        } else {
          Walk(nest_.loops.size() - 1, first);
        }
        left -= slots;
      }
    }
  }

  // Runs everything that is queued.
  void Drain() {
    Braid();
    if (count_ == 0) return;
    std::fill_n(queue_ + count_, ahead_, queue_[count_ - 1]);
    RunFirst(count_);
    count_ = 0;
  }

 private:
  void Use(const Nest& nest) {
    // Rows carry their own length, so those of two nests can share a batch.
    if (nest.tiled() || nest_.tiled() || nest.conversion != nest_.conversion) {
      Drain();
    }
    nest_ = nest;
    const int64_t bytes = nest.conversion.source_bytes;
    max_row_ = kMaxRowBytes / bytes;
    const int64_t piece_bytes = std::min(nest.run, max_row_) * bytes *
                                nest.across.extent * nest.down.extent;
    ahead_ = static_cast<int>(
        std::clamp<int64_t>(kPrefetchBytes / piece_bytes, 1, kMaxAhead));
  }

  // Token ranks take turns in a page. So strands that begin in one page are
  // kept, to be queued together.
  void AddStrand(const Strand& strand) {
    if (strands_.size() == kMaxStrands ||
        (!strands_.empty() && !strand.from.InPageOf(strands_[0].from)))
      Braid();
    strands_.push_back(strand);
  }

  // Queues the strands' tokens in turns, which reads their pages from end to
  // end.
  void Braid() {
    if (strands_.empty()) return;
    int64_t common = strands_[0].tokens;
    for (const Strand& strand : strands_)
      common = std::min(common, strand.tokens);
    AddEach(strands_, 0, common);
    for (const Strand& strand : strands_)
      AddEach({&strand, 1}, common, strand.tokens);
    strands_.clear();
  }

  // A piece for each token. Memory idles while pieces are queued, so the inner
  // loop is short, and has its own cursors, which no store can change.
  [[gnu::noinline]] void AddEach(std::span<const Strand> strands, int64_t token,
                                 int64_t end) {
    const int64_t width = strands.size();
    while (token < end) {
      if (count_ + width > kBatchPieces) Advance();
      const int64_t count =
          std::min(end - token, (kBatchPieces - count_) / width);
      for (int64_t s = 0; s < width; ++s) {
        const Strand own = strands[s];
        Piece* piece = queue_ + count_ + s;
        for (int64_t i = token; i < token + count; ++i, piece += width)
          *piece = {own.from.At(i), own.to.At(i), own.run, own.scales};
      }
      token += count;
      count_ += count * width;
    }
    if (count_ == kBatchPieces) Advance();
  }

  void Walk(int depth, Piece piece) {
    const Axis axis = nest_.loops[depth];
    for (int64_t i = 0; i < axis.extent; ++i) {
      if (depth == 0) {
        Add(piece);
      } else {
        Walk(depth - 1, piece);
      }
      piece.source += axis.source;
      piece.destination += axis.destination;
      piece.scale += axis.scale;
    }
  }

  [[gnu::always_inline]] void Add(Piece piece) {
    while (piece.elements > max_row_) {
      Push({piece.source, piece.destination, max_row_, piece.scale});
      piece.source += kMaxRowBytes;
      piece.destination += max_row_ * nest_.conversion.destination_bytes;
      piece.elements -= max_row_;
    }
    Push(piece);
  }

  [[gnu::always_inline]] void Push(const Piece& piece) {
    queue_[count_] = piece;
    if (++count_ == kBatchPieces) Advance();
  }

  // Runs all but the pieces that are still needed as targets of prefetches.
  [[gnu::noinline]] void Advance() {
    RunFirst(count_ - ahead_);
    std::copy_n(queue_ + count_ - ahead_, ahead_, queue_);
    count_ = ahead_;
  }

  void RunFirst(int count) {
    const Batch batch{queue_, count, ahead_, stores_};
    if (nest_.tiled()) {
      RunTiles(batch, nest_);
    } else {
      RunRows(batch, nest_.conversion);
    }
  }

  Stores stores_;
  const Specialization::Loops* loops_ = nullptr;
  Nest nest_;
  int64_t max_row_ = 0;  // In elements.
  int ahead_ = 0;
  int count_ = 0;
  std::vector<Strand> strands_;
  Piece queue_[kBatchPieces + kMaxAhead];
};

}  // namespace
}  // namespace cpu

void RunOnCpu(std::span<const Copy> copies, Stores stores) {
  [[maybe_unused]] const cpu::DefaultFloatMode mode;
  cpu::Runner runner(stores);
  for (const Copy& copy : copies) runner.Run(copy);
  runner.Drain();
  if (stores == Stores::kStreaming) hwy::FlushStream();
}

}  // namespace kvferry::kernels
