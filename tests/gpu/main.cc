// Usage: gpu_test [seeds COUNT | bench MEBIBYTES]. Exits with 77 where there is
// no GPU.
#include <cstdio>
#include <string>
#include <vector>

#include "agent/device/cuda_device.h"
#include "tests/gpu/harness.h"

int main(int argc, char** argv) {
  using namespace kvferry::gpu_test;  // NOLINT(google-build-using-namespace)
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto first = kvferry::device::CudaDeviceUuid(0);
  if (!first.ok()) {
    printf("SKIPPED: %s\n", first.error.c_str());
    return 77;
  }
  // The last GPU, since code that assumes the first would pass on that.
  int ordinal = 0;
  Ok(cudaGetDeviceCount(&ordinal));
  Ok(cudaSetDevice(--ordinal));
  if (words.empty()) {
    RunTests(ordinal);
  } else if (words.size() == 2 && words[0] == "seeds") {
    seeds = std::stoull(words[1]);
    RunTests(ordinal);
  } else if (words.size() == 2 && words[0] == "import") {
    RunImporter(ordinal, words[1]);
  } else if (words.size() == 2 && words[0] == "bench") {
    RunBenchmark(ordinal, std::stoll(words[1]));
  } else {
    fprintf(stderr, "usage: gpu_test [seeds COUNT | bench MEBIBYTES]\n");
    return 2;
  }
}
