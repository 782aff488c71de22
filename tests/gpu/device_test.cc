#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <future>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <sys/prctl.h>
#include "agent/device/cuda_context.h"
#include "agent/device/cuda_device.h"
#include "tests/gpu/harness.h"
#include "tests/kernels/cases.h"

namespace kvferry::gpu_test {
namespace {

using device::CreateCudaDevice;
using device::Device;
using kernels::Copy;

constexpr int64_t kRow = 4096;
constexpr int64_t kAllocationBytes = 4 << 20;
constexpr int64_t kPoolOffset = 3 << 20;  // Of the pool within the allocation.

bool Mentions(const std::string& error, const char* words) {
  return error.find(words) != std::string::npos;
}

Copy RowCopy(std::byte* from, std::byte* to) {
  static constexpr kernels::Shape kShape{.dim = kRow};
  static const kernels::Layout layout =
      DenseLayout("PD", kShape, kernels::Type::kInt8, 1, 1);
  static const auto op =
      kernels::PagedCopy::Create(kShape, layout, layout, false);
  return {op.get(), {from}, {to}, 1};
}

bool RowHolds(const std::byte* row, int value) {
  return std::count(row, row + kRow, static_cast<std::byte>(value)) == kRow;
}

// Reads a row of GPU memory into staging.
void RequireRow(Device& device, std::byte* row, int value,
                Here here = Here::current()) {
  const auto staging = device.AllocateStaging(kRow);
  const Copy copy = RowCopy(row, staging.get());
  Ok(Run(device, {&copy, 1}), here);
  Require(RowHolds(staging.get(), value), "the row has other bytes", here);
}

// Runs copies on an image of their memory at `image`.
kernels::Executor On(Device& device, const Engine& engine, std::byte* image,
                     size_t capacity) {
  return [&, image, capacity](std::span<const Copy> copies, kernels::Stores,
                              std::span<std::byte> memory) {
    Require(memory.size() <= capacity, "the image is too small");
    std::vector<Copy> moved(copies.begin(), copies.end());
    for (Copy& copy : moved) {
      for (std::byte** base : {&copy.source.base, &copy.destination.base}) {
        if (*base != nullptr) *base = image + (*base - memory.data());
      }
    }
    engine.Memcpy(image, memory.data(), memory.size());
    Ok(Run(device, moved));
    engine.Memcpy(memory.data(), image, memory.size());
  };
}

void KernelsMatchTheOracle(int ordinal) {
  constexpr size_t kBytes = 64 << 20;
  const auto device = Value(CreateCudaDevice(ordinal));
  const Engine engine(kBytes);
  const auto staging = device->AllocateStaging(kBytes);
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    std::byte* const image = seed % 4 == 0 ? staging.get() : engine.memory();
    const std::string error =
        kernels::CheckRandomBatch(seed, On(*device, engine, image, kBytes));
    Require(error.empty(), "seed " + std::to_string(seed) + ": " + error);
  }
  Ok(kernels::CheckEveryCast(On(*device, engine, engine.memory(), kBytes)));
}

void TheDestructorWaitsForABacklog(int ordinal) {
  constexpr int kRows = 200;
  auto device = Value(CreateCudaDevice(ordinal, {.max_sms = 1}));
  const auto staging = device->AllocateStaging(2 * kRows * kRow);
  std::byte* const copied = staging.get() + kRows * kRow;
  std::atomic<int> succeeded = 0;
  const device::Done count = [&](const std::string& error) {
    succeeded += error.empty() ? 1 : 0;
  };
  constexpr kernels::Shape kHuge{.dim = (1 << 30) + 1};
  const kernels::Layout layout =
      DenseLayout("PD", kHuge, kernels::Type::kInt8, 1, 1);
  const auto huge = kernels::PagedCopy::Create(kHuge, layout, layout, false);
  auto [refused, reason] = Completion();
  launches = 0;
  for (int i = 0; i < kRows; ++i) {
    if (i == kRows / 2) {
      const Copy copy = {huge.get(), {staging.get()}, {copied}, 1};
      device->Submit({&copy, 1}, kernels::Stores::kCached, refused);
    }
    memset(staging.get() + i * kRow, i + 1, kRow);
    const Copy copy = RowCopy(staging.get() + i * kRow, copied + i * kRow);
    device->Submit({&copy, 1}, kernels::Stores::kCached, count);
  }
  device->Submit({}, kernels::Stores::kCached, count);
  device.reset();
  Require(succeeded == kRows + 1, "a submission did not succeed once");
  Require(Mentions(reason.get(), "1 GiB"), "too large a token was not refused");
  Require(launches < kRows, "submissions that waited shared no launch");
  for (int i = 0; i < kRows; ++i) {
    Require(RowHolds(copied + i * kRow, i + 1), "a row was not copied");
  }
}

void AfterWaitsForItsStreamAndHoldsUpNothing(int ordinal) {
  const auto device = Value(CreateCudaDevice(ordinal));
  const Engine busy(kRow);
  const Engine idle(2 * kRow);
  std::promise<void> gate;
  std::future<void> opened = gate.get_future();
  // Bounded, since CUDA may queue other streams' work behind a host function.
  const auto block = [](void* future) {
    static_cast<std::future<void>*>(future)->wait_for(std::chrono::seconds(30));
  };
  Ok(cudaLaunchHostFunc(busy.stream(), block, &opened));
  busy.StartFill(0, 7, kRow);
  auto [busy_done, busy_error] = Completion();
  device->After(busy.stream_handle(), busy_done);

  auto [idle_done, idle_error] = Completion();
  device->After(idle.stream_handle(), idle_done);
  Ok(idle_error.get());
  const Copy copy = RowCopy(idle.memory(), idle.memory() + kRow);
  Ok(Run(*device, {&copy, 1}));
  Require(busy_error.wait_for(std::chrono::milliseconds(50)) ==
              std::future_status::timeout,
          "After did not wait for its stream, or held up other work");
  gate.set_value();
  Ok(busy_error.get());
  RequireRow(*device, busy.memory(), 7);
}

void AGraphCaptureIsUndisturbed(int ordinal) {
  const auto device = Value(CreateCudaDevice(ordinal));
  const Engine capturing(kRow);
  const Engine other(kRow);
  std::shared_ptr<std::byte> staging;
  Ok(cudaStreamBeginCapture(capturing.stream(), cudaStreamCaptureModeGlobal));
  capturing.StartFill(0, 1, kRow);
  std::thread([&] {
    staging = device->AllocateStaging(kRow);
    const Copy copy = RowCopy(staging.get(), other.memory());
    Ok(Run(*device, {&copy, 1}));
    auto [done, error] = Completion();
    device->After(other.stream_handle(), done);
    Ok(error.get());
    auto [refused, reason] = Completion();
    device->After(capturing.stream_handle(), refused);
    Require(Mentions(reason.get(), "capturing"), "a capture was not refused");
  }).join();
  cudaGraph_t graph = nullptr;
  Ok(cudaStreamEndCapture(capturing.stream(), &graph));
  Ok(cudaGraphDestroy(graph));
}

void TheCallersDeviceStaysCurrent(int ordinal) {
  Ok(cudaSetDevice(0));
  Require(Value(CreateCudaDevice(ordinal))->AllocateStaging(1) != nullptr,
          "no staging");
  int current = -1;
  Ok(cudaGetDevice(&current));
  Require(current == 0, "the current device changed");
  Ok(cudaSetDevice(ordinal));
}

void HaveAnotherProcessRead(const device::CudaExport& exported) {
  std::string words[] = {"/proc/self/exe", "import", ""};
  for (const unsigned char byte : exported.handle) {
    words[2] += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  }
  char* argv[] = {words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t child = 0;
  int status = -1;
  Require(posix_spawn(&child, argv[0], nullptr, nullptr, argv, environ) == 0 &&
              waitpid(child, &status, 0) == child && status == 0,
          "the importing process failed");
}

void AnotherProcessReadsPartOfAnAllocation(int ordinal) {
  const Engine engine(kAllocationBytes);
  engine.StartFill(0, 0, kAllocationBytes);
  engine.StartFill(kPoolOffset, 9, kRow);
  Ok(cudaStreamSynchronize(engine.stream()));
  const auto exported = Value(
      device::ExportCudaMemory(ordinal, engine.memory() + kPoolOffset, kRow));
  Require(exported.base == engine.memory() && exported.size >= kAllocationBytes,
          "the export is not the enclosing allocation");
  HaveAnotherProcessRead(exported);
}

// Two physical allocations side by side, as in an expandable segment.
void AnotherProcessReadsVirtualMemory(int ordinal) {
  const device::CudaDriver& driver = device::CudaDriver::Get();
  void* create = nullptr;
  Ok(cudaGetDriverEntryPointByVersion("cuMemCreate", &create, 12000,
                                      cudaEnableDefault, nullptr));
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const Engine engine(kRow);
  constexpr size_t kHalf = kAllocationBytes / 2;
  for (const auto type :
       {CU_MEM_HANDLE_TYPE_NONE, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        CU_MEM_HANDLE_TYPE_FABRIC}) {
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = type,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    std::array<CUmemGenericAllocationHandle, 2> halves = {};
    const auto make = [&](auto& half) {
      return reinterpret_cast<PFN_cuMemCreate_v10020>(create)(
                 &half, kHalf, &properties, 0) == CUDA_SUCCESS;
    };
    if (!std::ranges::all_of(halves, make)) {
      Require(type == CU_MEM_HANDLE_TYPE_FABRIC, "cuMemCreate failed");
      printf("skipped fabric handles, which need an IMEX channel\n");
      continue;
    }
    CUdeviceptr base = 0;
    const CUmemAccessDesc access = {properties.location,
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    Require(!driver.reserve_addresses(&base, kAllocationBytes, 0, 0, 0) &&
                !driver.map(base, kHalf, 0, halves[0], 0) &&
                !driver.map(base + kHalf, kHalf, 0, halves[1], 0) &&
                !driver.set_access(base, kAllocationBytes, &access, 1),
            "mapping failed");
    auto* const memory = reinterpret_cast<std::byte*>(base);
    Ok(cudaMemsetAsync(memory + kPoolOffset, 9, kRow, engine.stream()));
    Ok(cudaStreamSynchronize(engine.stream()));

    const auto exported =
        device::ExportCudaMemory(ordinal, memory + kRow, kPoolOffset);
    if (type == CU_MEM_HANDLE_TYPE_NONE) {
      Require(Mentions(exported.error, "no shareable handle"), exported.error);
    } else {
      Require(Value(exported).base == memory &&
                  exported.value.size == kAllocationBytes,
              "the export is not both allocations");
      HaveAnotherProcessRead(exported.value);
    }
    for (size_t i = 0; i < halves.size(); ++i)
      Require(!driver.unmap(base + i * kHalf, kHalf) &&
                  !driver.release_handle(halves[i]),
              "unmapping failed");
    driver.free_addresses(base, kAllocationBytes);
  }
}

void BadInputIsNamed(int ordinal) {
  Require(Mentions(CreateCudaDevice(ordinal + 1).error, "no CUDA device"),
          "ordinal");
  Require(Mentions(device::CudaDeviceUuid(-1).error, "no CUDA device"),
          "ordinal");
  Require(Mentions(device::ExportCudaMemory(ordinal, &ordinal, 1).error,
                   "not in a GPU"),
          "host memory");
  Require(
      Mentions(device::ImportCudaMemory(ordinal, "short", 1).error, "5 bytes"),
      "short handle");
  void* managed = nullptr;
  Ok(cudaMallocManaged(&managed, kRow, cudaMemAttachGlobal));
  Require(Mentions(device::ExportCudaMemory(ordinal, managed, 1).error,
                   "cudaMalloc"),
          "managed memory");
  Ok(cudaFree(managed));
}

}  // namespace

void RunImporter(int ordinal, const std::string& handle_in_hex) {
  std::string handle;
  for (size_t i = 0; i < handle_in_hex.size(); i += 2) {
    handle +=
        static_cast<char>(std::stoi(handle_in_hex.substr(i, 2), nullptr, 16));
  }
  Require(Mentions(device::ImportCudaMemory(ordinal, handle, 1ULL << 32).error,
                   "claims"),
          "a false size was believed");
  const auto mapping =
      Value(device::ImportCudaMemory(ordinal, handle, kAllocationBytes));
  RequireRow(*Value(CreateCudaDevice(ordinal)), mapping.get() + kPoolOffset, 9);
}

void RunTests(int ordinal) {
  const std::string uuid = Value(device::CudaDeviceUuid(ordinal));
  printf("CUDA device %d, %s\n", ordinal, uuid.c_str());
  Require(uuid.size() == 40 && uuid.starts_with("GPU-") && uuid[12] == '-',
          uuid);
  // CUDA's own spelling may be in capitals, which sysfs does not use.
  const std::string pci = Value(device::CudaPciAddress(ordinal));
  std::array<char, 32> expected = {};
  Ok(cudaDeviceGetPCIBusId(expected.data(), expected.size(), ordinal));
  for (char& c : expected) c = static_cast<char>(tolower(c));
  Require(pci == expected.data(), pci + " is not " + expected.data());
  const std::pair<const char*, void (*)(int)> tests[] = {
      {"kernels", KernelsMatchTheOracle},
      {"backlog", TheDestructorWaitsForABacklog},
      {"stream order", AfterWaitsForItsStreamAndHoldsUpNothing},
      {"graph capture", AGraphCaptureIsUndisturbed},
      {"current device", TheCallersDeviceStaysCurrent},
      {"CUDA IPC", AnotherProcessReadsPartOfAnAllocation},
      {"virtual memory", AnotherProcessReadsVirtualMemory},
      {"bad input", BadInputIsNamed}};
  for (const auto& [name, test] : tests) {
    test(ordinal);
    printf("ok  %s\n", name);
    fflush(stdout);
  }
}

}  // namespace kvferry::gpu_test
