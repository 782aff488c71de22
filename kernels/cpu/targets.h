// The instruction sets that the kernels are compiled for. Include this before
// any Highway header.
#ifndef KVFERRY_KERNELS_CPU_TARGETS_H_
#define KVFERRY_KERNELS_CPU_TARGETS_H_

// Each target costs compile time, and the kernels need vectors of a fixed size.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

#endif  // KVFERRY_KERNELS_CPU_TARGETS_H_
