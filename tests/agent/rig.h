// Pools with known contents, for tests of the public API. The expected values
// come from plain index arithmetic, and share no code with the product.
#ifndef KVFERRY_TESTS_AGENT_RIG_H_
#define KVFERRY_TESTS_AGENT_RIG_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include <cstring>
#include "kvferry/agent.h"
#include "tests/agent/test_gpu.h"

namespace kvferry::test {

// kScattered has a shared allocation for each layer of each part.
enum class Home { kHeap, kShared, kScattered, kGpu, kPrivateGpu };

// A way for pages to travel.
struct Path {
  std::string name;
  std::vector<std::string> transports;
  Home source;
  Home destination;
  std::string reported;
};

inline void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

inline std::vector<Path> Paths() {
  using enum Home;
  return {{"shm", {"shm"}, kHeap, kHeap, "shm"},
          {"mapped", {"shm"}, kShared, kHeap, "shm"},
          {"tcp", {"tcp"}, kHeap, kHeap, "tcp"},
          {"grpc", {"grpc"}, kHeap, kHeap, "grpc"},
          {"cuda_ipc", {"shm", "cuda-ipc"}, kGpu, kGpu, "cuda-ipc"},
          {"cuda_ipc_alone", {"cuda-ipc"}, kGpu, kGpu, "cuda-ipc"},
          {"unexportable", {"shm", "cuda-ipc"}, kPrivateGpu, kGpu, "shm"},
          {"staged_alone", {"cuda-ipc"}, kPrivateGpu, kGpu, "cuda-ipc"},
          {"gpu_to_host_tcp", {"tcp"}, kGpu, kHeap, "tcp"},
          {"host_to_gpu_shm", {"shm", "cuda-ipc"}, kShared, kGpu, "shm"},
          {"gpu_to_gpu_grpc", {"grpc"}, kGpu, kGpu, "grpc"}};
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  EXPECT_EQ(result.status(), absl::OkStatus());
  return std::move(result).value();
}

template <typename Condition>
bool Eventually(Condition condition) {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return condition();
}

enum Axis { kLayer, kPart, kPage, kSlot, kHead, kDim };

struct Spec {
  std::array<int64_t, 6> shape = {2, 2, 32, 16, 4, 8};
  std::array<int, 6> order = {0, 1, 2, 3, 4, 5};  // Outermost first.
  int first_head = 0;
  int total_heads = 4;
  int rank = 0;
  int ranks = 1;
};

// 8 MiB: many chunks on any link, and work for the copy threads.
inline constexpr Spec kLarge = {.shape = {4, 2, 64, 16, 4, 256}};

// A pool of 16-bit elements.
class TestPool {
 public:
  static constexpr uint16_t kSentinel = 0xABCD;

  TestPool(const Agent& agent, Home home, const Spec& spec = {})
      : spec_(spec), table(spec.shape[kPage]), pool(Register(agent, home)) {
    std::iota(table.begin(), table.end(), 0);
    std::shuffle(table.begin(), table.end(), std::minstd_rand(size_));
    Fill(kSentinel);
  }

  std::vector<uint16_t> Contents() const {
    for (const auto& [place, memory] : scattered_)
      std::memcpy(place, memory.bytes.data(), memory.bytes.size());
    return {host_, host_ + size_};
  }
  void Fill(uint16_t value) const {
    std::fill_n(host_, size_, value);
    for (const auto& [place, memory] : scattered_)
      std::memcpy(memory.bytes.data(), place, memory.bytes.size());
  }

  // Whether a pull has written the first token, while it may still be writing.
  bool Touched() const {
    const volatile uint16_t* first = host_ + table[0] * strides_[kPage];
    return *first != kSentinel;
  }

  // The contents after a pull of tokens [skip, end) over the sentinel.
  std::vector<uint16_t> Expected(int64_t skip, int64_t end) const {
    std::vector<uint16_t> all(size_, kSentinel);
    const int64_t slots = spec_.shape[kSlot];
    const int64_t padded = skip < end ? (end + slots - 1) / slots * slots : 0;
    for (int64_t token = skip; token < padded; ++token) {
      for (int64_t i = 0; i < size_ / slots / spec_.shape[kPage]; ++i) {
        const int64_t dim = i % spec_.shape[kDim];
        const int64_t head = i / spec_.shape[kDim] % spec_.shape[kHead];
        const int64_t plane = i / spec_.shape[kDim] / spec_.shape[kHead];
        const uint64_t value =
            ((token * 131 + plane) * 67 + spec_.first_head + head) * 1021 + dim;
        all[plane / 2 * strides_[kLayer] + plane % 2 * strides_[kPart] +
            table[token / slots] * strides_[kPage] +
            token % slots * strides_[kSlot] + head * strides_[kHead] +
            dim * strides_[kDim]] = token < end ? value % 65521 + 1 : 0;
      }
    }
    return all;
  }

  void Compute(int64_t tokens) const {
    std::ranges::copy(Expected(0, tokens), host_);
  }

  Offer ComputeAndOffer(int64_t tokens, OfferOptions options = {}) const {
    Compute(tokens);
    options.pages = table;
    options.tokens = tokens;
    options.lease = absl::Minutes(5);
    return Must(pool.Offer(options));
  }

  Transfer Pull(const std::vector<std::string>& tickets,
                PullOptions options = {}) const {
    options.pages = table;
    options.timeout = absl::Minutes(2);
    return Must(pool.Pull(tickets, options));
  }

 private:
  Pool Register(const Agent& agent, Home home) {
    for (int i = 5; i >= 0; --i) {
      strides_[spec_.order[i]] = size_;
      size_ *= spec_.shape[spec_.order[i]];
    }
    View view{.dtype = "float16",
              .shape = {spec_.shape.begin() + kPage, spec_.shape.end()},
              .strides = {strides_.begin() + kPage, strides_.end()}};
    uint16_t* base = Place(home, view);
    PoolOptions options{"model", {{"key"}, {"value"}}, spec_.rank, spec_.ranks};
    for (int part = 0; part < 2; ++part) {
      options.parts[part].shard = {{}, spec_.first_head, spec_.total_heads};
      for (int layer = 0; layer < spec_.shape[kLayer]; ++layer) {
        view.data = base + layer * strides_[kLayer] + part * strides_[kPart];
        if (home == Home::kScattered) {
          const Memory memory =
              Must(Allocate(strides_[kPart] * sizeof(uint16_t)));
          scattered_.emplace_back(static_cast<uint16_t*>(view.data), memory);
          view.data = memory.bytes.data();
          view.owner = memory.owner;
        }
        options.parts[part].layers.push_back(view);
      }
    }
    return Must(agent.Register(options));
  }

  uint16_t* Place(Home home, View& view) {
    const size_t bytes = size_ * sizeof(uint16_t);
    if (home == Home::kHeap || home == Home::kScattered) {
      const auto heap = std::make_shared<std::vector<uint16_t>>(size_);
      view.owner = owner_ = heap;
      return host_ = heap->data();
    }
    if (home == Home::kShared) {
      const Memory memory = Must(Allocate(bytes));
      view.owner = owner_ = memory.owner;
      return host_ = reinterpret_cast<uint16_t*>(memory.bytes.data());
    }
    const GpuMemory memory = AllocateOnGpu(bytes, home == Home::kGpu);
    view.owner = owner_ = memory.owner;
    view.location = {Location::Kind::kCuda, 1 + spec_.rank % 2};
    host_ = reinterpret_cast<uint16_t*>(memory.host);
    return reinterpret_cast<uint16_t*>(memory.device);
  }

  Spec spec_;
  std::array<int64_t, 6> strides_ = {};
  int64_t size_ = 1;
  uint16_t* host_ = nullptr;
  std::shared_ptr<const void> owner_;
  std::vector<std::pair<uint16_t*, Memory>>
      scattered_;  // With their places in host_.

 public:
  std::vector<int64_t> table;
  Pool pool;
};

inline Agent AgentFor(const Path& path) {
  InstallTestGpu();
  return Must(Agent::Create({.transports = path.transports}));
}

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_AGENT_RIG_H_
