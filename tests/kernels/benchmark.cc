// The CPU kernels on one thread, over 256 MiB of shuffled pages.
//
// `ratio` is the time of one memcpy of 256 MiB over that of the case, each the
// best of the run, which alternates them. A cast moves as many elements as the
// plain copy of bfloat16, so the ratios also compare tokens a second.
#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "kernels/layout.h"
#include "kernels/paged_copy.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/timing.h"

namespace kvferry::kernels {
namespace {

constexpr int64_t kBytes = 256U << 20U;
constexpr int64_t kSliceBytes = 512U << 10U;
constexpr int64_t kDim = 128;

// On a busy machine, the wall clock would favour whichever is shorter.
constexpr clockid_t kClock = CLOCK_THREAD_CPUTIME_ID;

struct Side {
  const char* order = "PHSD";  // As for DenseLayout.
  int64_t page_size = 16;
  Type type = Type::kBfloat16;
  int64_t split = 0;
  int64_t offset = 0;   // From an aligned address.
  bool staged = false;  // One slice, used again and again.
};

struct Case {
  const char* name;
  int64_t heads = 8;
  Side source;
  Side destination;
  int64_t ranks = 1;  // Source pools that share the heads.
  Scale scale;
  bool scale_per_head = false;
};

constexpr Side kTokenMajor{.order = "PSHD"};
constexpr Side kOneSlot{.page_size = 1};
constexpr Side kFp8{.type = Type::kFloat8E4m3};
constexpr Side kTokenMajorFp8{.order = "PSHD", .type = Type::kFloat8E4m3};
constexpr Side kFloat16{.type = Type::kFloat16};
constexpr Side kTransposed{.order = "PHDS"};
constexpr Side kSplit{.order = "PHDSx", .split = 8};

constexpr Case kCases[] = {
    {"copy/256B", 1, kOneSlot, kOneSlot},
    {"copy/4KiB", 1},
    {"copy/32KiB"},
    {"copy/256B_unaligned", 1, kOneSlot, {.page_size = 1, .offset = 16}},
    {"copy/4KiB_unaligned", 1, {}, {.offset = 16}},
    {"pack/256B", 1, kOneSlot, {.page_size = 1, .staged = true}},
    {"pack/4KiB", 1, {}, {.staged = true}},
    {"unpack/256B", 1, {.page_size = 1, .offset = 8, .staged = true}, kOneSlot},
    {"unpack/4KiB", 1, {.offset = 8, .staged = true}},
    {"relayout/head_to_token_major", 8, {}, kTokenMajor},
    {"relayout/token_to_head_major", 8, kTokenMajor},
    {"relayout/tp4_to_tp1", 8, kTokenMajor, kTokenMajor, 4},
    {"relayout/pages_16_to_64", 8, {}, {.page_size = 64}},
    {"relayout/pages_1_to_16", 8, kOneSlot},
    {"keys/to_transposed", 8, kTokenMajor, kTransposed},
    {"keys/from_transposed", 8, kTransposed, kTokenMajor},
    {"keys/transposed_16_to_64", 8, kTransposed, {"PHDS", 64}},
    {"keys/to_split", 8, kTokenMajor, kSplit},
    {"keys/from_split", 8, kSplit, kTokenMajor},
    {"cast/bf16_to_fp8", 8, {}, kFp8},
    {"cast/bf16_to_fp8_scaled", 8, {}, kFp8, 1, {1, 0.037F}},
    {"cast/bf16_to_fp8_per_head", 8, {}, kTokenMajorFp8, 1, {1, 0.037F}, true},
    {"cast/bf16_to_fp8_token_major",
     8,
     kTokenMajor,
     kTokenMajorFp8,
     1,
     {1, 0.037F}},
    {"cast/fp8_to_bf16_token_major",
     8,
     kTokenMajorFp8,
     kTokenMajor,
     1,
     {0.037F, 1}},
    {"cast/fp8_to_bf16", 8, kFp8},
    {"cast/fp8_to_bf16_scaled", 8, kFp8, {}, 1, {0.037F, 1}},
    {"cast/fp8_to_bf16_per_head", 8, kFp8, kTokenMajor, 1, {0.037F, 1}, true},
    {"cast/fp16_to_fp8", 8, kFloat16, kFp8},
    {"cast/bf16_to_fp16", 8, {}, kFloat16},
};

// Random bits, on pages of 4 KiB or on huge ones where the system gives them.
std::byte* Allocate(bool huge) {
  constexpr int64_t kMapped = kBytes + 4096;
  auto* words =
      static_cast<uint64_t*>(mmap(nullptr, kMapped, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(words, kMapped, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  std::generate_n(words, kMapped / 8, std::mt19937_64(huge ? 1 : 2));
  return reinterpret_cast<std::byte*>(words);
}

struct Pools {
  std::byte* source;
  std::byte* destination;
};

const Pools& PoolsOn(bool huge) {
  static const Pools pools[] = {{Allocate(false), Allocate(false)},
                                {Allocate(true), Allocate(true)}};
  return pools[huge ? 1 : 0];
}

void Measure(benchmark::State& state, const Case& c, bool huge) {
  const Pools& pools = PoolsOn(huge);
  const int64_t tokens = kBytes / (c.heads * kDim * 2);
  const Shape shape{.heads = c.heads / c.ranks, .dim = kDim};
  const auto layout = [](const Side& side, int64_t heads) {
    return DenseLayout(side.order, {.heads = heads, .dim = kDim}, side.type,
                       side.page_size, 1, side.split);
  };
  const Layout in = layout(c.source, shape.heads);
  const Layout out = layout(c.destination, c.heads);
  const auto op = PagedCopy::Create(shape, in, out, c.scale != Scale{});
  const std::vector<int32_t> from = ShuffledPages(tokens / in.page_size, 1);
  const std::vector<int32_t> to = ShuffledPages(tokens / out.page_size, 2);
  std::vector<Scale> scales(c.heads, c.scale);
  for (int64_t head = 0; c.scale_per_head && head < c.heads; ++head) {
    (c.scale.divide != 1 ? scales[head].divide : scales[head].multiply) *=
        1 + 0.1F * head;
  }
  const auto place = [](const Side& side, std::byte* base,
                        const std::vector<int32_t>& table, int64_t first) {
    return side.staged ? Tokens{base + side.offset}
                       : Tokens{base + side.offset, table.data(), first};
  };
  const int64_t slice = kSliceBytes / (shape.heads * kDim * 2);
  const auto run = [&] {
    for (int64_t rank = 0; rank < c.ranks; ++rank) {
      std::byte* source = pools.source + rank * (kBytes / c.ranks);
      std::byte* destination =
          pools.destination + rank * shape.heads * out.head;
      for (int64_t first = 0; first < tokens; first += slice) {
        const Copy copy{op.get(), place(c.source, source, from, first),
                        place(c.destination, destination, to, first), slice,
                        scales.data()};
        RunOnCpu({&copy, 1},
                 c.destination.staged ? Stores::kCached : Stores::kStreaming);
      }
    }
  };
  double best = 1e9;
  double best_memcpy = 1e9;
  for ([[maybe_unused]] const auto iteration : state) {
    best_memcpy = std::min(best_memcpy, Seconds(kClock, [&] {
                             memcpy(pools.destination, pools.source, kBytes);
                           }));
    const double seconds = Seconds(kClock, run);
    best = std::min(best, seconds);
    state.SetIterationTime(seconds);
  }
  state.counters["ratio"] = best_memcpy / best;
  state.counters["GB/s"] = kBytes / best / 1e9;
}

// The kernels' share of a one-page pull: 80 layers of key and value.
void OnePage(benchmark::State& state) {
  const Pools& pools = PoolsOn(false);
  const Shape shape{.dim = kDim};
  const Layout layout = DenseLayout("PHSD", shape, Type::kBfloat16, 16, 1);
  const auto op = PagedCopy::Create(shape, layout, layout, false);
  std::vector<Copy> copies(160);
  const int64_t pages = kBytes / layout.page / std::ssize(copies);
  int64_t page = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    page = (page + 37) % pages;
    for (int64_t i = 0; i < std::ssize(copies); ++i) {
      const int64_t first = (i * pages + page) * layout.page_size;
      copies[i] = {op.get(),
                   {pools.source, nullptr, first},
                   {pools.destination, nullptr, first},
                   layout.page_size};
    }
    RunOnCpu(copies, Stores::kStreaming);
  }
}
BENCHMARK(OnePage)->Unit(benchmark::kMicrosecond);

void Create(benchmark::State& state) {
  const Shape shape{.parts = 2, .heads = 8, .dim = kDim};
  const Layout in = DenseLayout("PHSKD", shape, Type::kBfloat16, 16, 1);
  const Layout out = DenseLayout("PKHDSx", shape, Type::kFloat8E4m3, 64, 1, 16);
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(PagedCopy::Create(shape, in, out, true));
  }
}
BENCHMARK(Create);

void RegisterCases() {
  for (const bool huge : {false, true}) {
    for (const Case& c : kCases) {
      const std::string name =
          (huge ? "huge/" : "small/") + std::string(c.name);
      benchmark::RegisterBenchmark(name.c_str(), Measure, c, huge)
          ->UseManualTime()
          ->Iterations(7)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace
}  // namespace kvferry::kernels

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  kvferry::kernels::RegisterCases();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
