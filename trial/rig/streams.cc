#include "trial/rig/streams.h"

#include <future>
#include <vector>

#include "agent/base/status.h"

namespace kvferry::trial {

absl::Status InParts(
    std::span<std::byte> bytes, int parts,
    const std::function<absl::Status(int, std::span<std::byte>)>& work) {
  const size_t each = bytes.size() / parts / 64 * 64;
  std::vector<std::future<absl::Status>> others;
  for (int part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async, work, part,
                                bytes.subspan((part - 1) * each, each)));
  }
  absl::Status status = work(0, bytes.subspan((parts - 1) * each));
  for (auto& other : others) status.Update(other.get());
  return status;
}

absl::Status Streams::Connect(const Address& address,
                              const std::optional<Tls>& tls,
                              const std::string& name) {
  return Open([&] { return Socket::Connect(address); }, tls, name);
}

absl::Status Streams::Accept(const Socket& listener,
                             const std::optional<Tls>& tls) {
  return Open([&] { return listener.Accept(); }, tls, "");
}

absl::Status Streams::Open(const std::function<absl::StatusOr<Socket>()>& next,
                           const std::optional<Tls>& tls,
                           const std::string& name) {
  channels_.clear();
  while (channels_.size() < kCount) {
    KVFERRY_ASSIGN_OR_RETURN(Socket socket, next());
    channels_.emplace_back(std::move(socket));
    if (tls) KVFERRY_RETURN_IF_ERROR(channels_.back().Secure(*tls, name));
  }
  return absl::OkStatus();
}

absl::Status Streams::Send(std::span<std::byte> bytes, int count) {
  if (count > channels_.size()) return Invalid("no streams are open");
  return InParts(bytes, count, [&](int part, std::span<std::byte> own) {
    return channels_[part].SendAll(own);
  });
}

absl::Status Streams::Receive(std::span<std::byte> bytes, int count) {
  return InParts(bytes, count, [&](int part, std::span<std::byte> own) {
    return channels_[part].ReceiveAll(own);
  });
}

}  // namespace kvferry::trial
