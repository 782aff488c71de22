#include "agent/transport/ucx/nic_registration.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/telemetry/log.h"
#include "agent/transport/ucx/context.h"
#include "agent/transport/ucx/log.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::transport {
namespace {

// As long as a puller waits for its gets.
constexpr std::chrono::seconds kReadersTime{4};

bool KnowsCuda(ucp_context_h context) {
  ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  return ucp_context_query(context, &attributes) == UCS_OK &&
         (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

absl::StatusOr<std::unique_ptr<Registered>> Register(
    const std::shared_ptr<UcxContext>& context,
    std::span<const std::span<std::byte>> spans, const InContext& gpu) {
  if (gpu && !KnowsCuda(context->handle())) {
    return Refused("this UCX has no CUDA support, which GPUDirect needs");
  }
  auto registered = std::make_unique<Registered>();
  registered->context = context;
  registered->gpu = gpu;
  for (const std::span<std::byte> span : spans) {
    // Peers only read. UCX, up to 1.22 at least, lets them write regardless.
    const ucp_mem_map_params_t params = {
        .field_mask =
            UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
            UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = span.data(),
        .length = span.size(),
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                UCP_MEM_MAP_PROT_REMOTE_READ,
        .memory_type = gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
    ucp_mem_h handle = nullptr;
    ucs_status_t status = ucp_mem_map(context->handle(), &params, &handle);
    if (status != UCS_OK) {
      return Unavailable(UcxError("register memory", status).message(),
                         MemlockHint());
    }
    registered->handles.push_back(handle);
    void* key = nullptr;
    size_t bytes = 0;
    status = ucp_rkey_pack(context->handle(), handle, &key, &bytes);
    if (status != UCS_OK) return UcxError("pack a key", status);
    registered->keys.push_back({reinterpret_cast<uintptr_t>(span.data()),
                                {static_cast<const char*>(key), bytes}});
    ucp_rkey_buffer_release(key);
  }
  return registered;
}

}  // namespace

uint64_t SpanKey::domains() const {
  uint64_t bits = 0;
  if (packed.size() > sizeof bits) {
    std::memcpy(&bits, packed.data(), sizeof bits);
  }
  return bits;
}

bool RegisteredWith(uint64_t domains, const std::vector<SpanKey>& keys) {
  return std::ranges::all_of(keys, [&](const SpanKey& key) {
    return (key.domains() & domains) == domains;
  });
}

Registered::~Registered() {
  const auto unmap = [this] {
    for (ucp_mem* handle : handles) ucp_mem_unmap(context->handle(), handle);
  };
  gpu ? gpu(unmap) : unmap();
}

absl::Status CheckRoomForWorker(const std::shared_ptr<UcxContext>& context) {
  // For each NIC: what a link locks, with room to spare.
  constexpr size_t kBytes = 24 << 20;
  if (MemlockHint().empty()) return absl::OkStatus();
  // Only trying tells whether the limit binds this process.
  void* scratch = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (scratch == MAP_FAILED) return Exhausted("cannot allocate: ", LastError());
  const std::span span(static_cast<std::byte*>(scratch), kBytes);
  absl::Status status = Register(context, {&span, 1}, /*gpu=*/nullptr).status();
  munmap(scratch, kBytes);
  return status;
}

absl::StatusOr<const Registered*> NicRegistration::For(
    const std::shared_ptr<UcxContext>& context) {
  const auto [entry, first] = attempts_.try_emplace(context);
  Attempt& attempt = entry->second;
  const auto pin = [this, context, &attempt] {
    CaptureUcxLog();
    // Before 1.22, UCX exports a dma-buf only where a context is current.
    const auto map = [&] { attempt.result = Register(context, spans_, gpu_); };
    gpu_ ? gpu_(map) : map();
    if (!attempt.result.ok() && !warned_.exchange(true)) {
      telemetry::Log(telemetry::Level::kWarning, otherwise_, ": ",
                     attempt.result.status().message());
    }
    attempt.ended = true;
  };
  const auto start = [&] {
    attempt.thread = StartThread("kvferry-pin", pin);
    return absl::OkStatus();
  };
  if (first && !UnlessShort(start).ok()) {
    attempts_.erase(entry);  // The next pull tries again.
    return nullptr;
  }
  if (!attempt.ended) return nullptr;
  if (!attempt.result.ok()) return attempt.result.status();
  return attempt.result->get();
}

NicRegistration::Reader NicRegistration::AddReader() {
  const std::lock_guard lock(mutex_);
  ++readers_;
  loop_ = std::this_thread::get_id();
  return {this, [self = shared_from_this()](const void*) {
            const std::lock_guard lock(self->mutex_);
            --self->readers_;
            self->reader_left_.notify_all();
          }};
}

void NicRegistration::Close() {
  // It is the loop that hears of their going.
  if (std::unique_lock lock(mutex_); std::this_thread::get_id() != loop_) {
    reader_left_.wait_for(lock, kReadersTime, [this] { return readers_ == 0; });
  }
  for (auto& [context, attempt] : attempts_) attempt.thread.join();
  attempts_.clear();
}

}  // namespace kvferry::transport
