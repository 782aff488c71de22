#include "agent/core/wire.h"

#include <cstring>

#include "agent/base/digest.h"
#include "agent/base/status.h"

namespace kvferry::core {

static_assert(sizeof(ChunkHeader) == 32, "it is copied to the wire as it is");

absl::Status CheckHello(const v1::Hello& hello, std::string_view who) {
  if (hello.version() != kProtocolVersion) {
    return absl::UnimplementedError(
        Cat(who, " speaks protocol version ", hello.version(),
            " and the other side version ", kProtocolVersion,
            "; upgrade the older side"));
  }
  if (hello.required_features_size() > 0) {
    return absl::UnimplementedError(
        Cat(who, " requires the feature ", Quoted(hello.required_features(0)),
            ", which the other side lacks; upgrade the older side"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Chunk> Chunk::Parse(std::span<const std::byte> bytes) {
  if (bytes.size() < kChunkHeaderBytes) {
    return absl::DataLossError(
        Cat("a chunk of ", bytes.size(), " bytes has no room for its header"));
  }
  Chunk chunk{.payload = bytes.subspan(kChunkHeaderBytes)};
  std::memcpy(&chunk.header, bytes.data(), sizeof chunk.header);
  return chunk;
}

void SealChunk(ChunkHeader header, bool verify, std::span<std::byte> chunk) {
  header.digest =
      verify ? Digest({header, chunk.subspan(kChunkHeaderBytes)}) : 0;
  std::memset(chunk.data(), 0, kChunkHeaderBytes);
  std::memcpy(chunk.data(), &header, sizeof header);
}

uint64_t Digest(const Chunk& chunk) {
  const auto digest = [](const void* data, size_t bytes, uint64_t seed) {
    return kvferry::Digest({static_cast<const char*>(data), bytes}, seed);
  };
  return digest(chunk.payload.data(), chunk.payload.size(),
                digest(&chunk.header, offsetof(ChunkHeader, digest), 0));
}

absl::Status CheckDigest(const Chunk& chunk) {
  if (Digest(chunk) == chunk.header.digest) return absl::OkStatus();
  return absl::DataLossError(Cat("digest mismatch: a chunk of ",
                                 chunk.payload.size(),
                                 " bytes was damaged on the way; pull again"));
}

namespace {

constexpr char kDigestTag = v1::Frame::kDigestFieldNumber << 3 | 1;
constexpr size_t kDigestFieldBytes = 1 + sizeof(uint64_t);

}  // namespace

std::string SealFrame(const v1::Frame& frame) {
  std::string bytes(kDigestFieldBytes, kDigestTag);
  frame.AppendToString(&bytes);
  const uint64_t digest =
      kvferry::Digest(std::string_view(bytes).substr(kDigestFieldBytes), 0);
  std::memcpy(&bytes[1], &digest, sizeof digest);
  return bytes;
}

absl::StatusOr<v1::Frame> ParseFrame(std::string_view bytes) {
  v1::Frame frame;
  if (!frame.ParseFromArray(bytes.data(), bytes.size())) {
    return absl::DataLossError("it sent a malformed message");
  }
  uint64_t digest = 0;
  if (bytes.size() >= kDigestFieldBytes)
    std::memcpy(&digest, &bytes[1], sizeof digest);
  const bool matches =
      digest == kvferry::Digest(
                    bytes.substr(std::min(kDigestFieldBytes, bytes.size())), 0);
  // A digest under another tag means that the tag was damaged.
  if (matches != bytes.starts_with(kDigestTag)) {
    return absl::DataLossError("a message was damaged on the way; pull again");
  }
  return frame;
}

v1::OfferRef RefOf(const Ticket& ticket) {
  v1::OfferRef ref;
  ref.set_pool(ticket.origin.pool);
  ref.set_key(ticket.key.data(), ticket.key.size());
  ref.set_named(ticket.named);
  ref.set_proof(ticket.proof.data(), ticket.proof.size());
  return ref;
}

v1::Reply ReplyOf(uint64_t id, const absl::Status& status) {
  v1::Reply reply;
  reply.set_id(id);
  if (!status.ok()) {
    reply.mutable_error()->set_code(status.raw_code());
    reply.mutable_error()->set_message(std::string(status.message()));
  }
  return reply;
}

absl::Status StatusOf(const v1::Reply& reply) {
  if (!reply.has_error()) return absl::OkStatus();
  constexpr int kLastCode =
      static_cast<int>(absl::StatusCode::kUnauthenticated);
  const int code = reply.error().code();
  return {code > 0 && code <= kLastCode ? static_cast<absl::StatusCode>(code)
                                        : absl::StatusCode::kUnknown,
          Printable(std::string_view(reply.error().message()).substr(0, 2048))};
}

}  // namespace kvferry::core
