#include "agent/base/digest.h"

#include <xxhash.h>

// Some builds of xxHash have this twin, which picks the widest vectors at run
// time and gives the same value.
extern "C" __attribute__((weak)) XXH64_hash_t XXH3_64bits_withSeed_dispatch(
    const void* input, size_t length, XXH64_hash_t seed);

namespace kvferry {

uint64_t Digest(std::string_view bytes, uint64_t seed) {
  const auto hash = XXH3_64bits_withSeed_dispatch != nullptr
                        ? XXH3_64bits_withSeed_dispatch
                        : XXH3_64bits_withSeed;
  return hash(bytes.data(), bytes.size(), seed);
}

}  // namespace kvferry
