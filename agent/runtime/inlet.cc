#include "agent/runtime/inlet.h"

#include "agent/base/shortage.h"
#include "agent/core/wire.h"
#include "agent/transport/tcp.h"

namespace kvferry::runtime {

void Inlet::OnFrame(std::string_view bytes) {
  if (bytes.size() > max_frame_bytes_) {
    return OnBroken(absl::DataLossError("it sent a message that is too long"));
  }
  auto frame = UnlessShort([&] { return core::ParseFrame(bytes); });
  if (!frame.ok()) return OnBroken(frame.status());
  loop_.Post([weak = std::weak_ptr(handlers_), frame = *std::move(frame)] {
    if (const auto handlers = weak.lock()) handlers->frame(frame);
  });
}

void Inlet::OnChunk(std::span<const std::byte> chunk) {
  if (handlers_->chunk) handlers_->chunk(chunk);
}

void Inlet::OnBroken(const absl::Status& why) {
  loop_.Post([weak = std::weak_ptr(handlers_), why] {
    if (const auto handlers = weak.lock()) handlers->broken(why);
  });
}

void Inlet::OnWritable() {
  if (handlers_->writable) handlers_->writable();
}

void OpenDataLink(
    Context& context, transport::Kind kind, transport::Side side,
    const Ip& peer, const std::shared_ptr<Inlet>& inlet,
    const std::function<
        void(absl::StatusOr<std::shared_ptr<transport::DataLink>>)>& opened) {
  if (UsesUcx(kind)) return context.ucx->Open(kind, inlet, side, opened);
  if (side == transport::Side::kPuller) {
    return opened(
        transport::DialTcpLink(*context.loop, context.counters, *inlet, peer));
  }
  const Settings& settings = context.settings;
  opened(transport::ListenForTcpLink(
      *context.loop, context.counters, *inlet,
      {settings.listen.host, settings.data_ports.value_or(PortRange())}));
}

void SendFrame(Context& context, transport::Link& link,
               const v1::Frame& frame) {
  context.counters.Add(telemetry::Counter::kMessagesSent);
  link.SendFrame(core::SealFrame(frame));
}

v1::Hello HelloOf(const Context& context, uint64_t incarnation) {
  v1::Hello hello;
  hello.set_version(core::kProtocolVersion);
  hello.set_incarnation(incarnation);
  hello.set_boot_id(context.host.boot_id);
  hello.set_network_namespace(context.host.network_namespace);
  for (const transport::Kind kind : context.settings.transports) {
    hello.add_transports(std::string(Name(kind)));
  }
  return hello;
}

v1::Attach AttachOf(transport::Kind kind, const transport::Endpoint& endpoint) {
  v1::Attach attach;
  attach.set_transport(std::string(Name(kind)));
  attach.set_endpoint(endpoint.address);
  attach.set_secret(endpoint.secret);
  attach.set_segment_bytes(endpoint.segment_bytes);
  return attach;
}

transport::Endpoint EndpointOf(const v1::Attach& attach) {
  return {attach.endpoint(), attach.secret(), attach.segment_bytes()};
}

}  // namespace kvferry::runtime
