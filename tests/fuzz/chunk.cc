// The input is the chunks that a streaming pull gets in place of its source's.
#include "tests/core/rig.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace kvferry::fuzz {
namespace {

constexpr int kChunkSetups = 2 * test::kEngineOrders.size();

// Brings a pull to its first chunk.
std::unique_ptr<test::Rig> AwaitChunks(int setup) {
  const std::vector<test::PoolShape> source = {{.slots = 3}};
  auto rig = std::make_unique<test::Rig>(
      source,
      test::PoolShape{.order = test::kEngineOrders[setup / 2],
                      .dtype = setup % 3 == 0 ? "float32" : "bfloat16"});
  rig->Offer();
  rig->Pull({.verify = setup % 2 == 1});
  rig->RunUntil([](const v1::Frame& frame) { return frame.has_chunk(); });
  return rig;
}

bool RunChunk(std::string_view bytes) {
  Input input(bytes);
  const auto rig = AwaitChunks(input.Below(kChunkSetups));
  rig->source.RemovePeer(0);
  rig->packets.clear();
  while (!input.empty()) {
    // A block of its own, which ends where the chunk does.
    const std::span<const std::byte> text = test::AsBytes(input.Text());
    const std::vector<std::byte> block(text.begin(), text.end());
    const auto chunk = core::Chunk::Parse(block);
    if (chunk.ok()) rig->pull->OnChunk(0, chunk->header.id, *chunk);
  }
  rig->Close();
  test::Require(
      !rig->pull->spec().verify || !rig->result->ok() || rig->Arrived(),
      "a verified pull is right");
  return rig->result->ok();
}

std::vector<std::string> ChunkSeeds() {
  std::vector<std::string> seeds;
  for (int setup = 0; setup < kChunkSetups; ++setup) {
    const auto rig = AwaitChunks(setup);
    while (rig->source.Pump()) {
    }
    std::string& seed = seeds.emplace_back(1, static_cast<char>(setup));
    for (const auto& packet : rig->packets)
      seed += AsText(packet.frame.chunk());
  }
  return seeds;
}

}  // namespace

const Target kChunk = {"chunk", RunChunk, ChunkSeeds};

}  // namespace kvferry::fuzz
