// Loads and stores of a pool's bytes, for the GPU and for its emulation.
#ifndef KVFERRY_KERNELS_CUDA_ACCESS_H_
#define KVFERRY_KERNELS_CUDA_ACCESS_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "kernels/host_device.h"

namespace kvferry::kernels::cuda {

// Bytes in registers. Only constants may index it, or it moves to memory.
template <int kBytes>
struct Line {
  uint32_t words[(kBytes + 3) / 4];
};

#ifdef __CUDA_ARCH__

// Each byte is touched once, so these are marked as streaming, which leaves the
// cache to the engine.
template <int kBytes>
KVFERRY_HOST_DEVICE Line<kBytes> Load(const std::byte* from) {
  if constexpr (kBytes == 32) {
    const uint4 a = __ldcs(reinterpret_cast<const uint4*>(from));
    const uint4 b = __ldcs(reinterpret_cast<const uint4*>(from) + 1);
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  } else if constexpr (kBytes == 16) {
    const uint4 a = __ldcs(reinterpret_cast<const uint4*>(from));
    return {{a.x, a.y, a.z, a.w}};
  } else if constexpr (kBytes == 8) {
    const uint2 a = __ldcs(reinterpret_cast<const uint2*>(from));
    return {{a.x, a.y}};
  } else if constexpr (kBytes == 4) {
    return {{__ldcs(reinterpret_cast<const uint32_t*>(from))}};
  } else if constexpr (kBytes == 2) {
    return {{__ldcs(reinterpret_cast<const uint16_t*>(from))}};
  } else {
    return {{__ldcs(reinterpret_cast<const uint8_t*>(from))}};
  }
}

template <int kBytes>
KVFERRY_HOST_DEVICE void Store(const Line<kBytes>& line, std::byte* to) {
  const uint32_t* w = line.words;
  if constexpr (kBytes >= 16) {
    KVFERRY_UNROLL
    for (int i = 0; i < kBytes / 16; ++i, w += 4) {
      __stcs(reinterpret_cast<uint4*>(to) + i, uint4{w[0], w[1], w[2], w[3]});
    }
  } else if constexpr (kBytes == 8) {
    __stcs(reinterpret_cast<uint2*>(to), uint2{w[0], w[1]});
  } else if constexpr (kBytes == 4) {
    __stcs(reinterpret_cast<uint32_t*>(to), w[0]);
  } else if constexpr (kBytes == 2) {
    __stcs(reinterpret_cast<uint16_t*>(to), static_cast<uint16_t>(w[0]));
  } else {
    __stcs(reinterpret_cast<uint8_t*>(to), static_cast<uint8_t>(w[0]));
  }
}

#else

// A misaligned access faults on a GPU, so it must here too.
inline void RequireAlignment(const std::byte* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) % (bytes < 16 ? bytes : 16) != 0) {
    abort();
  }
}

template <int kBytes>
Line<kBytes> Load(const std::byte* from) {
  RequireAlignment(from, kBytes);
  Line<kBytes> line{};
  memcpy(line.words, from, kBytes);
  return line;
}

template <int kBytes>
void Store(const Line<kBytes>& line, std::byte* to) {
  RequireAlignment(to, kBytes);
  memcpy(to, line.words, kBytes);
}

#endif  // __CUDA_ARCH__

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_ACCESS_H_
