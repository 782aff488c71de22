// Times Submit to `done` over shuffled pages, against one device-to-device
// cudaMemcpyAsync. A cast moves as many elements as that would of bfloat16.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <vector>

#include "agent/device/cuda_device.h"
#include "tests/gpu/harness.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/timing.h"

namespace kvferry::gpu_test {
namespace {

using kernels::Type;

constexpr int64_t kLayers = 64;
constexpr int64_t kDim = 128;
constexpr Type kBf16 = Type::kBfloat16;
constexpr Type kFp8 = Type::kFloat8E4m3;

struct Case {
  const char* name;
  double target;
  int64_t heads;
  int64_t page_size;
  const char* order = "PHSD";  // The destination's. The source is head-major.
  Type from = kBf16;
  Type to = kBf16;
};

constexpr Case kCases[] = {
    {"gather, 256 B", 0.6, 1, 1},
    {"gather, 4 KiB", 0.9, 1, 16},
    {"to token-major", 0.8, 8, 16, "PSHD"},
    {"to transposed keys", 0.8, 8, 16, "PHDS"},
    {"bfloat16 to fp8", 0.8, 8, 16, "PHSD", kBf16, kFp8},
    {"fp8 to bfloat16", 0.8, 8, 16, "PHSD", kFp8, kBf16}};

template <typename Work>
double BestSeconds(const Work& work) {
  double best = 1e9;
  for (int i = 0; i < 10; ++i) {
    best = std::min(best, kernels::Seconds(CLOCK_MONOTONIC, work));
  }
  return best;
}

double Measure(const Case& c, device::Device& device, std::byte* memory,
               int64_t bytes) {
  const kernels::Shape shape{.heads = c.heads, .dim = kDim};
  const int64_t layer_bytes = bytes / kLayers;
  const int64_t pages = layer_bytes / (c.page_size * c.heads * kDim * 2);
  const auto op = kernels::PagedCopy::Create(
      shape, DenseLayout("PHSD", shape, c.from, c.page_size, pages),
      DenseLayout(c.order, shape, c.to, c.page_size, pages), c.from != c.to);
  const std::vector<int32_t> from = kernels::ShuffledPages(pages, 1);
  const std::vector<int32_t> to = kernels::ShuffledPages(pages, 2);
  const std::vector<kernels::Scale> scales(
      c.heads,
      c.to == kFp8 ? kernels::Scale{1, 0.037F} : kernels::Scale{0.037F, 1});
  std::vector<kernels::Copy> copies;
  for (std::byte* layer = memory; layer != memory + bytes;
       layer += layer_bytes) {
    copies.push_back({op.get(),
                      {layer, from.data()},
                      {layer + bytes, to.data()},
                      pages * c.page_size,
                      scales.data()});
  }
  return BestSeconds([&] { Ok(Run(device, copies)); });
}

}  // namespace

void RunBenchmark(int ordinal, int64_t mebibytes) {
  Require(mebibytes >= 2, "the benchmark needs 2 MiB or more");
  const int64_t bytes = mebibytes << 20;
  const Engine engine(2 * bytes);
  engine.StartFill(0, 0x3c, bytes);  // Finite in every type, as real keys are.
  const double ceiling = BestSeconds(
      [&] { engine.Memcpy(engine.memory() + bytes, engine.memory(), bytes); });
  const auto uncapped = Value(device::CreateCudaDevice(ordinal, {INT32_MAX}));
  const auto capped = Value(device::CreateCudaDevice(ordinal));
  printf("cudaMemcpyAsync: %.0f GB/s\n%-20s %7s %8s %12s\n",
         bytes / ceiling / 1e9, "share of that", "target", "all SMs",
         "default cap");
  for (const Case& c : kCases) {
    printf("%-20s %7.2f %8.2f %12.2f\n", c.name, c.target,
           ceiling / Measure(c, *uncapped, engine.memory(), bytes),
           ceiling / Measure(c, *capped, engine.memory(), bytes));
  }
}

}  // namespace kvferry::gpu_test
