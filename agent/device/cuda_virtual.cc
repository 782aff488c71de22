#include "agent/device/cuda_virtual.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <vector>

#include "agent/base/file.h"
#include "agent/device/cuda_context.h"

namespace kvferry::device {
namespace {

// A handle is a header, and then a piece for each physical allocation.
struct Header {
  uint64_t pid_namespace = 0;  // Zero for fabric handles.
  int64_t pid = 0;
};
struct Piece {
  uint64_t bytes = 0;
  int64_t fd = -1;
  CUmemFabricHandle fabric = {};
};

constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr auto kFabric = CU_MEM_HANDLE_TYPE_FABRIC;

std::string DriverError(const char* what, CUresult status) {
  return std::string(what) + ": CUDA error " + std::to_string(status);
}

uint64_t PidNamespace() {
  struct stat status = {};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 1;
}

// Descriptors of exported pieces. Most of the process's belong to the engine.
class ExportedFiles {
 public:
  ExportedFiles() = default;
  ExportedFiles(const ExportedFiles&) = delete;
  ~ExportedFiles() { open_ -= files_.size(); }

  bool Add(File file) {
    rlimit limit = {};
    getrlimit(RLIMIT_NOFILE, &limit);
    fcntl(file.fd(), F_SETFD, FD_CLOEXEC);
    files_.push_back(std::move(file));
    return ++open_ <= limit.rlim_cur / 4;
  }

 private:
  static inline std::atomic<size_t> open_ = 0;
  std::vector<File> files_;
};

// The pieces so far, in one range of addresses.
struct VirtualMapping {
  explicit VirtualMapping(int ordinal) : ordinal(ordinal) {}
  VirtualMapping(const VirtualMapping&) = delete;
  ~VirtualMapping() {
    const CudaScope scope(ordinal);
    if (base == 0 || !scope.error().empty()) return;
    CUdeviceptr next = base;
    for (const size_t bytes : pieces)
      CudaDriver::Get().unmap(std::exchange(next, next + bytes), bytes);
    CudaDriver::Get().free_addresses(base, size);
  }

  const int ordinal;
  CUdeviceptr base = 0;
  size_t size = 0;
  std::vector<size_t> pieces;
};

// Fills in the piece's fabric handle, or its descriptor.
std::string ExportPiece(CUdeviceptr address, bool first, bool& fabric,
                        Piece& piece) {
  const CudaDriver& driver = CudaDriver::Get();
  CUmemGenericAllocationHandle allocation = 0;
  if (driver.retain_handle(&allocation, reinterpret_cast<void*>(address)) !=
      CUDA_SUCCESS) {
    return "CUDA shares only memory from cudaMalloc and cuMemCreate, which "
           "rules out managed memory and cudaMallocAsync; check "
           "PYTORCH_CUDA_ALLOC_CONF";
  }
  CUmemAllocationProp properties = {};
  driver.get_properties(&properties, allocation);
  const auto allows = [&](auto type) {
    return (properties.requestedHandleTypes & type) != 0;
  };
  if (first) fabric = allows(kFabric);
  std::string error = "its allocator asked CUDA for no shareable handle";
  if (allows(fabric ? kFabric : kFile)) {
    int fd = -1;
    const CUresult status =
        driver.export_handle(fabric ? static_cast<void*>(&piece.fabric) : &fd,
                             allocation, fabric ? kFabric : kFile, 0);
    error = status == CUDA_SUCCESS
                ? ""
                : DriverError("cannot export the memory", status);
    piece.fd = fd;
  }
  driver.release_handle(allocation);
  return error;
}

// `process` is not open for a fabric handle.
std::string MapPiece(const File& process, Piece piece, CUdeviceptr address) {
  const CudaDriver& driver = CudaDriver::Get();
  const File file(process.open()
                      ? syscall(SYS_pidfd_getfd, process.fd(), piece.fd, 0)
                      : -1);
  if (process.open() && !file.open())
    return "cannot take the peer's GPU memory, which needs the right to trace "
           "its process";
  CUmemGenericAllocationHandle allocation = 0;
  CUresult status =
      file.open() ? driver.import_handle(
                        &allocation,
                        reinterpret_cast<void*>(intptr_t{file.fd()}), kFile)
                  : driver.import_handle(&allocation, &piece.fabric, kFabric);
  if (status != CUDA_SUCCESS)
    return DriverError(
        "cannot import the peer's GPU memory, which must be on this host or in "
        "its NVLink domain",
        status);
  status = driver.map(address, piece.bytes, 0, allocation, 0);
  driver.release_handle(allocation);
  return status == CUDA_SUCCESS
             ? ""
             : DriverError("cannot map the peer's GPU memory", status);
}

}  // namespace

CudaResult<CudaExport> ExportVirtualMemory(const void* pointer, size_t bytes) {
  const auto files = std::make_shared<ExportedFiles>();
  CudaExport result{.owner = files};
  bool fabric = false;
  const auto begin = reinterpret_cast<CUdeviceptr>(pointer);
  for (CUdeviceptr next = begin; next < begin + bytes;) {
    CUdeviceptr base = 0;
    Piece piece;
    if (CudaDriver::Get().get_address_range(&base, &piece.bytes, next) !=
        CUDA_SUCCESS)
      return {.error = "a part of it is not mapped"};
    if (auto error = ExportPiece(base, next == begin, fabric, piece);
        !error.empty())
      return {.error = error};
    if (!fabric && !files->Add(File(static_cast<int>(piece.fd)))) {
      return {.error =
                  "its allocations would take over a quarter of the process's "
                  "descriptors; raise `ulimit -n`"};
    }
    if (next == begin) result.base = reinterpret_cast<const std::byte*>(base);
    result.handle.append(reinterpret_cast<const char*>(&piece), sizeof piece);
    result.size += piece.bytes;
    next = base + piece.bytes;
  }
  const Header header = fabric ? Header() : Header{PidNamespace(), getpid()};
  result.handle.insert(0, reinterpret_cast<const char*>(&header),
                       sizeof header);
  result.kind = fabric ? CudaExport::Kind::kFabric : CudaExport::Kind::kFiles;
  return {result};
}

CudaResult<std::shared_ptr<std::byte>> ImportVirtualMemory(
    int ordinal, std::string_view handle, uint64_t size) {
  Header header;
  if (handle.size() <= sizeof header ||
      (handle.size() - sizeof header) % sizeof(Piece) != 0) {
    return {.error = "no CUDA handle has " + std::to_string(handle.size()) +
                     " bytes"};
  }
  std::vector<Piece> pieces((handle.size() - sizeof header) / sizeof(Piece));
  std::memcpy(&header, handle.data(), sizeof header);
  std::memcpy(pieces.data(), handle.data() + sizeof header,
              handle.size() - sizeof header);
  // In another namespace, the number would name a stranger, or this process.
  const bool files = header.pid_namespace != 0;
  const File process(files && header.pid_namespace == PidNamespace()
                         ? syscall(SYS_pidfd_open, header.pid, 0)
                         : -1);
  if (files && !process.open())
    return {.error = "the peer's process is not in this PID namespace"};

  const CudaDriver& driver = CudaDriver::Get();
  const auto mapping = std::make_shared<VirtualMapping>(ordinal);
  mapping->size = size;
  if (const CUresult status =
          driver.reserve_addresses(&mapping->base, size, 0, 0, 0))
    return {.error = DriverError("cannot reserve addresses", status)};
  uint64_t mapped = 0;
  for (const Piece& piece : pieces) {
    if (piece.bytes > size - mapped) break;
    if (auto error = MapPiece(process, piece, mapping->base + mapped);
        !error.empty())
      return {.error = error};
    mapping->pieces.push_back(piece.bytes);
    mapped += piece.bytes;
  }
  if (mapped != size)
    return {.error = "the peer's GPU memory does not have the " +
                     std::to_string(size) + " bytes that it claims"};
  CUmemAccessDesc access = {};
  access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  access.location.id = ordinal;
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  if (const CUresult status =
          driver.set_access(mapping->base, size, &access, 1))
    return {.error = DriverError("this GPU cannot reach the peer's", status)};
  return {{mapping, reinterpret_cast<std::byte*>(mapping->base)}};
}

}  // namespace kvferry::device
