// Usage: fuzzer --target=NAME CORPUS [libFuzzer's options]
// It first writes the target's seeds into the folder CORPUS. Where CORPUS is a
// file, it runs that one input.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/fuzz/targets.h"

namespace {

const kvferry::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const kvferry::fuzz::Target* target : kvferry::fuzz::kTargets) {
    if (*argc > 2 && (*argv)[1] == "--target=" + std::string(target->name)) {
      chosen = target;
    }
  }
  if (chosen == nullptr) {
    std::fputs("usage: fuzzer --target=NAME CORPUS\n", stderr);
    std::exit(2);
  }
  int count = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream((*argv)[2] + ("/seed-" + std::to_string(count++))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
