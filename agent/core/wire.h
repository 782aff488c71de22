// Small pieces of the protocol that both sides use.
#ifndef KVFERRY_AGENT_CORE_WIRE_H_
#define KVFERRY_AGENT_CORE_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <memory>
#include "absl/status/statusor.h"
#include "agent/core/ticket.h"
#include "agent/plan/geometry.h"
#include "agent/plan/walk.h"
#include "kvferry/v1/agent.pb.h"

namespace kvferry::core {

inline constexpr uint32_t kProtocolVersion = 1;

// Refuses another version, and any required feature that this one lacks.
// `who` is "the source" or "the puller".
absl::Status CheckHello(const v1::Hello& hello, std::string_view who);

// A chunk is this header, padded to kChunkHeaderBytes, and then a slice's
// bytes.
struct ChunkHeader {
  uint64_t id = 0;  // Of the Fetch.
  plan::Slice slice;
  uint64_t digest = 0;  // Zero unless the Fetch said verify.
};
inline constexpr size_t kChunkHeaderBytes = 64;

struct Chunk {
  static absl::StatusOr<Chunk> Parse(std::span<const std::byte> bytes);

  ChunkHeader header;
  std::span<const std::byte> payload;
  // Set where the payload is in a slot, which only the device can address. It
  // stays there for as long as this is kept.
  std::shared_ptr<const void> slot;
};

// Writes the header in front of a payload that is already in `chunk`.
void SealChunk(ChunkHeader header, bool verify, std::span<std::byte> chunk);

// Covers the header's other fields too, so bytes cannot pass in another place.
uint64_t Digest(const Chunk& chunk);
absl::Status CheckDigest(const Chunk& chunk);

// A request or a reply as bytes, with a digest. A damaged block table or range
// of tokens would otherwise move the wrong pages.
std::string SealFrame(const v1::Frame& frame);

// kDataLoss where the bytes are malformed, or do not match their digest.
absl::StatusOr<v1::Frame> ParseFrame(std::string_view bytes);

v1::OfferRef RefOf(const Ticket& ticket);

// A reply with no body: yes, or the error.
v1::Reply ReplyOf(uint64_t id, const absl::Status& status);

// The reply's error, made safe to show.
absl::Status StatusOf(const v1::Reply& reply);

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_WIRE_H_
