// What the CPU and GPU benchmarks share.
#ifndef KVFERRY_TESTS_KERNELS_TIMING_H_
#define KVFERRY_TESTS_KERNELS_TIMING_H_

#include <algorithm>
#include <cstdint>
#include <ctime>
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
double Seconds(clockid_t clock, const Work& work) {
  timespec start{};
  timespec end{};
  clock_gettime(clock, &start);
  work();
  clock_gettime(clock, &end);
  return (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;
}

}  // namespace kvferry::kernels

#endif  // KVFERRY_TESTS_KERNELS_TIMING_H_
