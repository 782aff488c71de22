# Finds the CUDA Toolkit. Release 12.8 is the first that knows sm_100.
find_package(CUDAToolkit 12.8 QUIET)
option(KVFERRY_CUDA "Build the CUDA kernels and device" ${CUDAToolkit_FOUND})

if(KVFERRY_CUDA)
  if(NOT CUDAToolkit_FOUND)
    message(FATAL_ERROR "KVFERRY_CUDA needs the CUDA Toolkit 12.8 or later. "
                        "Set CUDAToolkit_ROOT, or pass -DKVFERRY_CUDA=OFF.")
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  # Targets name the static runtime themselves. It looks for a driver only when first called.
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2 AND CMAKE_CUDA_COMPILER_ID STREQUAL "NVIDIA")
    # Debian 12 has a CMake that does not know this flag of nvcc.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
endif()
