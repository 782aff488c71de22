// Marks the code that both the CPU and the GPU run.
#ifndef KVFERRY_KERNELS_HOST_DEVICE_H_
#define KVFERRY_KERNELS_HOST_DEVICE_H_

#ifdef __CUDACC__
#define KVFERRY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define KVFERRY_HOST_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define KVFERRY_UNROLL _Pragma("unroll")
#define KVFERRY_NO_UNROLL _Pragma("unroll 1")
#else
#define KVFERRY_UNROLL
#define KVFERRY_NO_UNROLL
#endif

#endif  // KVFERRY_KERNELS_HOST_DEVICE_H_
