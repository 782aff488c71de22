// What the CPU and GPU benchmarks share.
#ifndef KVFERRY_TESTS_KERNELS_TIMING_H_
#define KVFERRY_TESTS_KERNELS_TIMING_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace kvferry::kernels {

inline std::vector<int32_t> ShuffledPages(int64_t pages, uint64_t seed) {
  std::vector<int32_t> table(pages);
  std::iota(table.begin(), table.end(), 0);
  std::shuffle(table.begin(), table.end(), std::mt19937_64(seed));
  return table;
}

template <typename Work>
double Seconds(const Work& work) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace kvferry::kernels

#endif  // KVFERRY_TESTS_KERNELS_TIMING_H_
