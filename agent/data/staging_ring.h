// Lends out the parts of one buffer.
#ifndef KVFERRY_AGENT_DATA_STAGING_RING_H_
#define KVFERRY_AGENT_DATA_STAGING_RING_H_

#include <algorithm>
#include <cstddef>
#include <deque>
#include <span>

namespace kvferry::data {

// Parts are taken in order of address, round and round, and come back in about
// that order: one that is late holds up those after it. Not thread-safe.
class StagingRing {
 public:
  static constexpr size_t kAlignment = 256;

  explicit StagingRing(std::span<std::byte> memory) : memory_(memory) {}

  // Null where there is no room now.
  std::byte* Take(size_t bytes) {
    const size_t size =
        (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
    size_t begin = 0;
    size_t limit = memory_.size();
    if (!lent_.empty()) {
      const size_t oldest = lent_.front().begin;
      begin = lent_.back().end;
      if (begin <= oldest) {
        limit = oldest;
      } else if (size > limit - begin) {
        begin = 0;
        limit = oldest;
      }
    }
    if (size > limit - begin) return nullptr;
    lent_.push_back({begin, begin + size});
    return &memory_[begin];
  }

  void Return(const std::byte* part) {
    const size_t begin = part - memory_.data();
    std::ranges::find(lent_, begin, &Part::begin)->returned = true;
    while (!lent_.empty() && lent_.front().returned) lent_.pop_front();
  }

 private:
  struct Part {
    size_t begin;
    size_t end;
    bool returned = false;
  };

  std::span<std::byte> memory_;
  std::deque<Part> lent_;  // Oldest first.
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_STAGING_RING_H_
