#include "agent/session/frame_reader.h"

#include "agent/base/shortage.h"
#include "agent/core/wire.h"

namespace kvferry::session {

void FrameReader::OnFrame(std::string_view bytes) {
  if (bytes.size() > max_frame_bytes_) {
    return OnBroken(absl::DataLossError("it sent a message that is too long"));
  }
  auto frame = UnlessShort([&] { return core::ParseFrame(bytes); });
  if (!frame.ok()) return OnBroken(frame.status());
  executor_.Post([weak = std::weak_ptr(handlers_), frame = *std::move(frame)] {
    if (const auto handlers = weak.lock()) handlers->frame(frame);
  });
}

void FrameReader::OnChunk(std::span<const std::byte> chunk) {
  if (handlers_->chunk) handlers_->chunk(chunk);
}

void FrameReader::OnBroken(const absl::Status& why) {
  executor_.Post([weak = std::weak_ptr(handlers_), why] {
    if (const auto handlers = weak.lock()) handlers->broken(why);
  });
}

void FrameReader::OnWritable() {
  if (handlers_->writable) handlers_->writable();
}

void SendFrame(Environment& environment, transport::Link& link,
               const v1::Frame& frame) {
  environment.counters.Add(telemetry::Counter::kMessagesSent);
  link.SendFrame(core::SealFrame(frame));
}

v1::Hello HelloOf(const Environment& environment, uint64_t incarnation) {
  v1::Hello hello;
  hello.set_version(core::kProtocolVersion);
  hello.set_incarnation(incarnation);
  const Host host = environment.network.host();
  hello.set_boot_id(host.boot_id);
  hello.set_network_namespace(host.network_namespace);
  hello.set_nvlink_fabric(host.nvlink_fabric);
  for (const Transport kind : environment.settings.transports) {
    hello.add_transports(std::string(Name(kind)));
  }
  return hello;
}

v1::Attach AttachOf(std::optional<Transport> kind,
                    const transport::DataLink* link) {
  v1::Attach attach;
  if (kind) attach.set_transport(std::string(Name(*kind)));
  if (link == nullptr) return attach;
  const transport::Endpoint& endpoint = link->local();
  attach.set_endpoint(endpoint.address);
  attach.set_secret(endpoint.secret);
  attach.set_segment_bytes(endpoint.segment_bytes);
  attach.set_nics(endpoint.nics);
  if (endpoint.guard) {
    v1::Memory::Segment& guard = *attach.mutable_guard();
    guard.set_pid(endpoint.guard->pid);
    guard.set_fd(endpoint.guard->fd);
    guard.set_name(endpoint.guard->name);
  }
  return attach;
}

Host HostOf(const v1::Hello& hello) {
  return {.boot_id = hello.boot_id(),
          .network_namespace = hello.network_namespace(),
          .nvlink_fabric = hello.nvlink_fabric()};
}

transport::Endpoint EndpointOf(const v1::Attach& attach) {
  transport::Endpoint endpoint{attach.endpoint(), attach.secret(),
                               attach.segment_bytes()};
  if (const auto& guard = attach.guard(); attach.has_guard())
    endpoint.guard = {guard.pid(), guard.fd(), guard.name()};
  return endpoint;
}

}  // namespace kvferry::session
