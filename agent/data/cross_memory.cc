#include "agent/data/cross_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "agent/base/status.h"
#include "agent/data/split_into_gets.h"

namespace kvferry::data {
namespace {

constexpr size_t kPartBytes = 1 << 20;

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

class ProcessReader final : public PoolReader {
 public:
  ProcessReader(const v1::Process& process, DeviceQueue& queue)
      : pid_(process.pid()), queue_(queue) {
    for (const uint64_t address : process.regions())
      regions_.push_back(reinterpret_cast<std::byte*>(address));
  }
  // NOLINTEND(performance-no-int-to-ptr)

  Transport transport() const override { return Transport::kShm; }

  bool Read(const core::Task& task, Done done) override {
    const auto gets = std::make_shared<std::vector<transport::Get>>(
        GetsFor(RemoteCopies(task, regions_), kPartBytes));
    std::vector<std::function<absl::Status()>> parts;
    for (size_t first = 0, end = 0; first < gets->size(); first = end) {
      for (size_t bytes = 0;
           end < gets->size() && bytes < kPartBytes && end - first < IOV_MAX;
           ++end)
        bytes += (*gets)[end].bytes;
      parts.emplace_back([pid = pid_, gets, first, end] {
        return ReadProcess(pid, std::span(*gets).subspan(first, end - first));
      });
    }
    queue_.Call(task, std::move(parts), done);
    return false;
  }

  void Stop(uint64_t order) override { queue_.Drop(order); }

 private:
  const pid_t pid_;
  DeviceQueue& queue_;
  std::vector<std::byte*> regions_;
};

}  // namespace

void DescribeProcess(const core::Pool& pool, const Challenge& kept,
                     v1::Process& process) {
  process.set_pid(getpid());
  process.set_challenge(reinterpret_cast<uintptr_t>(kept.data()));
  for (const std::byte* region : pool.regions)
    process.add_regions(reinterpret_cast<uintptr_t>(region));
}

std::unique_ptr<PoolReader> CrossMemoryReader(const plan::Geometry& source,
                                              const v1::Process& process,
                                              const Challenge& challenge,
                                              DeviceQueue& queue) {
  Challenge found = {};
  const transport::Get get{process.challenge(),
                           reinterpret_cast<std::byte*>(found.data()),
                           found.size()};
  const bool sound =
      process.regions_size() == source.region_bytes.size() &&
      std::ranges::all_of(process.regions(), [](uint64_t address) {
        return address <= kMaxRemoteAddress;
      });
  if (!sound || !ReadProcess(process.pid(), {&get, 1}).ok() ||
      found != challenge)
    return nullptr;
  return std::make_unique<ProcessReader>(process, queue);
}

}  // namespace kvferry::data
