#include "agent/transport/ucx/send.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace kvferry::transport {
namespace {

size_t Pack(void* state, size_t offset, void* destination, size_t room) {
  auto& send = *static_cast<UcxSend*>(state);
  if (send.fill && offset == 0 && room >= send.bytes) {
    send.FillAligned(static_cast<std::byte*>(destination));
    send.fill.reset();
    return send.bytes;
  }
  send.Stage();
  const size_t bytes = std::min(room, send.bytes - offset);
  const void* whole = send.frame.data();
  if (send.staging != nullptr) whole = send.staging->data();
  std::memcpy(destination, static_cast<const char*>(whole) + offset, bytes);
  return bytes;
}

}  // namespace

ucp_datatype_t UcxSend::FillingType() {
  static const ucp_datatype_t type = [] {
    static constexpr ucp_generic_dt_ops_t kOps = {
        .start_pack = [](void*, const void* buffer,
                         size_t) { return const_cast<void*>(buffer); },
        .start_unpack = nullptr,
        .packed_size =
            [](void* state) { return static_cast<UcxSend*>(state)->bytes; },
        .pack = Pack,
        .unpack = nullptr,
        .finish = [](void*) {}};
    ucp_datatype_t created = 0;
    // It only allocates a few bytes.
    if (ucp_dt_create_generic(&kOps, nullptr, &created) != UCS_OK) std::abort();
    return created;
  }();
  return type;
}

void UcxSend::Stage() {
  if (fill) FillAligned(staging->data());
  fill.reset();
}

void UcxSend::FillAligned(std::byte* message) const {
  const size_t lead = kSlack - reinterpret_cast<uintptr_t>(message) % kSlack;
  // Neither gap may show what the buffer held before.
  std::memset(message, 0, kSlack);
  std::memset(message + bytes - kSlack, 0, kSlack);
  message[0] = static_cast<std::byte>(lead);
  (*fill)(message + lead);
}

std::span<const std::byte> UcxSend::ChunkIn(
    std::span<const std::byte> message) {
  if (message.size() < kSlack || message[0] > std::byte{kSlack}) return {};
  return message.subspan(static_cast<size_t>(message[0]),
                         message.size() - kSlack);
}

}  // namespace kvferry::transport
