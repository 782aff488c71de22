#include "trial/rig/ceiling.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "agent/base/status.h"
#include "trial/rig/buffer.h"
#include "trial/rig/gpu.h"

namespace kvferry::trial {

namespace {

constexpr int kTrials = 3;

// With stores that bypass the cache, which memcpy uses only for some sizes.
#ifdef __x86_64__
[[gnu::target("avx")]] size_t StreamLines(std::span<std::byte> to,
                                          const std::byte* from) {
  size_t at = 0;
  for (; at + sizeof(__m256i) <= to.size(); at += sizeof(__m256i)) {
    __builtin_prefetch(from + at + 1024);
    _mm256_stream_si256(
        reinterpret_cast<__m256i*>(&to[at]),
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at)));
  }
  _mm_sfence();
  return at;
}
#endif

void CopyTurn(std::span<std::byte> to, const std::byte* from,
              [[maybe_unused]] bool streaming) {
  size_t done = 0;
#ifdef __x86_64__
  if (streaming && reinterpret_cast<uintptr_t>(to.data()) % 64 == 0 &&
      __builtin_cpu_supports("avx"))
    done = StreamLines(to, from);
#endif
  std::memcpy(to.data() + done, from + done, to.size() - done);
}

std::string Several(int count, const std::string& noun) {
  return Cat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace

Ceiling::Way Ceiling::Copy(const Memory& from, int threads, bool streaming) {
  return {Cat(streaming ? "streaming copy" : "memcpy", " on ",
              Several(threads, "thread")),
          [=](int64_t at, std::span<std::byte> into) {
            // Threads take turns, so that none is left with the rest.
            const size_t turn = streaming ? 1 << 20 : into.size() / threads + 1;
            std::atomic<size_t> next = 0;
            return InParts(into, threads, [&](int, std::span<std::byte>) {
              for (size_t first = 0;
                   (first = next.fetch_add(turn)) < into.size();) {
                CopyTurn(
                    into.subspan(first, std::min(turn, into.size() - first)),
                    &from.bytes[at + first], streaming);
              }
              return absl::OkStatus();
            });
          }};
}

absl::StatusOr<Ceiling> Ceiling::Best(const Link& link, int64_t bytes,
                                      int64_t working_set) {
  const int64_t size = std::max(bytes, working_set);
  const Path& path = link.path();
  if (path.transport == "cuda-ipc") {
    KVFERRY_ASSIGN_OR_RETURN(const Memory from,
                             AllocateOnGpu(path.prefill_gpu, size));
    KVFERRY_ASSIGN_OR_RETURN(Memory to, AllocateOnGpu(path.decode_gpu, size));
    const auto copy = [from](int64_t at, std::span<std::byte> into) {
      return CopyWithGpu(into.data(), &from.bytes[at], into.size());
    };
    return Choose({{"cudaMemcpy", copy}}, std::move(to), bytes);
  }
  std::vector<Way> ways;
  if (path.networked()) {
    Prefill& sender = link.prefill();
    KVFERRY_RETURN_IF_ERROR(sender.OpenStreams(size, path));
    for (int count = 1; count <= Streams::kCount; count *= 2) {
      ways.push_back(
          {Several(count, sender.streams_encrypted(path) ? "OpenSSL socket"
                                                         : "socket"),
           [&sender, count](int64_t at, std::span<std::byte> into) {
             return sender.Stream(at, into, count);
           }});
    }
  } else {
    KVFERRY_ASSIGN_OR_RETURN(const Memory from,
                             AllocateFiller(path.filler(), size));
    for (const int threads : {1, std::max(path.copy_threads, 2)}) {
      for (const bool streaming : {false, true})
        ways.push_back(Copy(from, threads, streaming));
    }
  }
  KVFERRY_ASSIGN_OR_RETURN(Memory to, AllocateFiller(MemoryKind::kHost, size));
  return Choose(ways, std::move(to), bytes);
}

absl::StatusOr<Ceiling> Ceiling::OneMemcpy(int64_t bytes, int64_t working_set) {
  const int64_t size = std::max(bytes, working_set);
  KVFERRY_ASSIGN_OR_RETURN(const Memory from,
                           AllocateFiller(MemoryKind::kHost, size));
  KVFERRY_ASSIGN_OR_RETURN(Memory to, AllocateFiller(MemoryKind::kHost, size));
  return Choose({Copy(from, 1, /*streaming=*/false)}, std::move(to), bytes);
}

absl::StatusOr<Ceiling> Ceiling::Choose(const std::vector<Way>& ways, Memory to,
                                        int64_t bytes) {
  Ceiling ceiling;
  ceiling.to_ = std::move(to);
  ceiling.bytes_ = bytes;
  std::pair<double, const Way*> best(INFINITY, nullptr);
  for (int trial = 0; trial < kTrials; ++trial) {
    for (const Way& way : ways) {
      ceiling.way_ = way;
      KVFERRY_ASSIGN_OR_RETURN(const double seconds, ceiling.Run());
      best = std::min(best, {seconds, &way});
    }
  }
  ceiling.way_ = *best.second;
  return ceiling;
}

absl::StatusOr<double> Ceiling::Run() {
  if (at_ + bytes_ > to_.bytes.size()) at_ = 0;
  const int64_t at = std::exchange(at_, at_ + bytes_);
  const double start = Now();
  KVFERRY_RETURN_IF_ERROR(way_.move(at, to_.bytes.subspan(at, bytes_)));
  return Now() - start;
}

}  // namespace kvferry::trial
