#include "agent/data/cross_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <map>

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/data/split_into_gets.h"

namespace kvferry::data {
namespace {

constexpr size_t kPartBytes = 1 << 20;
constexpr int64_t kMaxPageBytes = 256 << 10;
constexpr uintptr_t kLineBytes = 64;

// NOLINTBEGIN(performance-no-int-to-ptr): another process's addresses.
absl::Status ReadProcess(pid_t pid, std::span<const transport::Get> gets) {
  std::vector<iovec> here;
  std::vector<iovec> there;
  ssize_t bytes = 0;
  for (const transport::Get& get : gets) {
    here.push_back({get.to, get.bytes});
    there.push_back({reinterpret_cast<void*>(get.from), get.bytes});
    bytes += get.bytes;
  }
  const ssize_t read = process_vm_readv(pid, here.data(), here.size(),
                                        there.data(), there.size(), 0);
  if (read == bytes) return absl::OkStatus();
  if (read < 0 && errno == ESRCH) return Unavailable("its process has ended");
  return absl::AbortedError(Cat("its pool can no longer be read",
                                read < 0 ? ": " + LastError() : "",
                                "; ask for a new offer"));
}

std::vector<std::byte*> RegionsOf(const v1::Process& process) {
  std::vector<std::byte*> regions;
  for (const uint64_t address : process.regions())
    regions.push_back(reinterpret_cast<std::byte*>(address));
  return regions;
}

// From a page's first byte to its last. Zero where a stride is negative.
int64_t PageSpan(const kernels::PagedCopy& op) {
  const kernels::Shape& shape = op.shape();
  const kernels::Layout& from = op.source();
  int64_t span = from.element_bytes;
  for (const auto& [extent, stride] : {std::pair(from.page_size, from.slot),
                                       {shape.parts, from.part},
                                       {shape.heads, from.head},
                                       {shape.dim / from.split, from.dim_outer},
                                       {from.split, from.dim_inner}}) {
    if (extent > 1 && stride < 0) return 0;
    span += (extent - 1) * stride;
  }
  return span;
}

absl::Status RunFromBuffer(pid_t pid, std::span<const kernels::Copy> copies,
                           kernels::Stores stores) {
  kernels::Layout layout = copies[0].op->source();
  const int64_t stride = std::exchange(layout.page, PageSpan(*copies[0].op));
  const int64_t first = copies[0].source.PositionOf(0) / layout.page_size;

  std::map<int64_t, int32_t> pages;  // By entry of the block table.
  for (const kernels::Copy& copy : copies) {
    for (int64_t token = 0; token < copy.tokens;) {
      const int64_t entry = copy.source.PositionOf(token) / layout.page_size;
      pages[entry] = copy.source.pages[entry];
      token =
          copy.source.CountBefore((entry + 1) * layout.page_size, copy.tokens);
    }
  }
  thread_local std::vector<std::byte> room;
  const size_t bytes = (pages.rbegin()->first + 1 - first) * layout.page;
  room.resize(std::max(room.size(), bytes + kLineBytes));
  const uintptr_t buffer =
      (reinterpret_cast<uintptr_t>(room.data()) + kLineBytes) & -kLineBytes;
  // Where entry 0 would lie, so that the positions need no change.
  auto* const base = reinterpret_cast<std::byte*>(buffer - first * layout.page);

  std::vector<transport::Get> gets;
  gets.reserve(pages.size());
  for (const auto& [entry, page] : pages) {
    gets.push_back(
        {reinterpret_cast<uintptr_t>(copies[0].source.base) + page * stride,
         base + entry * layout.page, static_cast<size_t>(layout.page)});
  }
  KVFERRY_RETURN_IF_ERROR(ReadProcess(pid, gets));

  std::vector<std::unique_ptr<const kernels::PagedCopy>> ops;
  plan::Copies local(copies.begin(), copies.end());
  for (kernels::Copy& copy : local) {
    copy.source.base = base;
    copy.source.pages = nullptr;
    if (layout == copy.op->source()) continue;
    ops.push_back(kernels::PagedCopy::Create(copy.op->shape(), layout,
                                             copy.op->destination(),
                                             copy.scales != nullptr));
    copy.op = ops.back().get();
  }
  kernels::RunOnCpu(local, stores);
  return absl::OkStatus();
}
// NOLINTEND(performance-no-int-to-ptr)

class ProcessReader final : public PoolReader {
 public:
  ProcessReader(const v1::Process& process, DeviceQueue& queue)
      : pid_(process.pid()), queue_(queue), regions_(RegionsOf(process)) {}

  Transport transport() const override { return Transport::kShm; }

  bool Read(const core::Task& task, Done done) override {
    const std::vector<RemoteCopy> copies = RemoteCopies(task, regions_);
    for (const RemoteCopy& remote : copies) queue_.Count({&remote.copy, 1});
    const auto gets = std::make_shared<std::vector<transport::Get>>(
        GetsFor(copies, kPartBytes));
    DeviceQueue::Parts parts;
    for (size_t first = 0, end = 0; first < gets->size(); first = end) {
      for (size_t bytes = 0;
           end < gets->size() && bytes < kPartBytes && end - first < IOV_MAX;
           ++end)
        bytes += (*gets)[end].bytes;
      parts.emplace_back([pid = pid_, gets, first, end] {
        return ReadProcess(pid, std::span(*gets).subspan(first, end - first));
      });
    }
    queue_.Call(
        task.urgency, [parts = std::move(parts)] { return parts; }, done);
    return false;
  }

  void Stop(uint64_t order) override { queue_.Drop(order); }

 private:
  const pid_t pid_;
  DeviceQueue& queue_;
  const std::vector<std::byte*> regions_;
};

}  // namespace

void DescribeProcess(const core::Pool& pool, const Challenge& kept,
                     v1::Process& process) {
  process.set_pid(getpid());
  process.set_challenge(reinterpret_cast<uintptr_t>(kept.data()));
  for (const std::byte* region : pool.regions)
    process.add_regions(reinterpret_cast<uintptr_t>(region));
}

bool CanRead(const v1::Process& process, const plan::Geometry& source,
             const Challenge& challenge) {
  Challenge found = {};
  const transport::Get get{process.challenge(),
                           reinterpret_cast<std::byte*>(found.data()),
                           found.size()};
  const bool sound =
      process.regions_size() == source.region_bytes.size() &&
      std::ranges::all_of(process.regions(), [](uint64_t address) {
        return address <= kMaxRemoteAddress;
      });
  return sound && ReadProcess(process.pid(), {&get, 1}).ok() &&
         found == challenge;
}

std::unique_ptr<PoolReader> CrossMemoryReader(const v1::Process& process,
                                              DeviceQueue& queue) {
  return std::make_unique<ProcessReader>(process, queue);
}

bool SuitsWholePages(const plan::Plan& plan) {
  return std::ranges::all_of(plan.forms, [](const auto& form) {
    const kernels::PagedCopy& op = form->direct();
    const int64_t span = PageSpan(op);
    const int64_t wanted = SourceTokenBytes(op) * op.source().page_size;
    // Records may be padded.
    return span >= kMinCrossPieceBytes && span <= kMaxPageBytes &&
           wanted <= span && span <= wanted * 5 / 4;
  });
}

HostPages WholePagesOf(const v1::Process& process, uint64_t serial) {
  return {
      serial, process.pid(), RegionsOf(process),
      [pid = process.pid()](auto copies, kernels::Stores stores) {
        return UnlessShort([&] { return RunFromBuffer(pid, copies, stores); });
      }};
}

}  // namespace kvferry::data
