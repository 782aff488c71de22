// Which pages of a pool its offers hold.
#ifndef KVFERRY_AGENT_PLAN_HELD_PAGES_H_
#define KVFERRY_AGENT_PLAN_HELD_PAGES_H_

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace kvferry::plan {

// A page that several offers share counts once.
class HeldPages {
 public:
  // `change` is 1 for an offer that starts, and -1 when it ends. Returns the
  // change in pages().
  int64_t Count(std::span<const int32_t> table, int change) {
    int64_t changed = 0;
    for (const int32_t page : table) {
      if (page < 0) continue;
      int32_t& holders = HoldersOf(page);
      holders += change;
      changed += holders == (change > 0 ? 1 : 0);
    }
    offers_ += change;
    pages_ += changed * change;
    return changed * change;
  }

  bool Holds(size_t page) const {
    const size_t index = page / kBlockPages;
    return index < blocks_.size() && blocks_[index] != nullptr &&
           (*blocks_[index])[page % kBlockPages] > 0;
  }

  int64_t offers() const { return offers_; }
  int64_t pages() const { return pages_; }

 private:
  // Made as they are needed, so that a large pool costs nothing to set up.
  static constexpr size_t kBlockPages = 4096;
  using Block = std::array<int32_t, kBlockPages>;

  int32_t& HoldersOf(size_t page) {
    const size_t index = page / kBlockPages;
    if (index >= blocks_.size()) blocks_.resize(index + 1);
    if (blocks_[index] == nullptr) blocks_[index] = std::make_unique<Block>();
    return (*blocks_[index])[page % kBlockPages];
  }

  std::vector<std::unique_ptr<Block>> blocks_;
  int64_t offers_ = 0;
  int64_t pages_ = 0;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_HELD_PAGES_H_
