// The conventions of a snapshot within a .hrry file, which docs/snapshots.md
// describes.
#ifndef KVFERRY_AGENT_SNAPSHOT_FORMAT_H_
#define KVFERRY_AGENT_SNAPSHOT_FORMAT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/tokens.h"
#include "hurray/metadata.h"
#include "hurray/tensor.h"

namespace kvferry::snapshot {

inline constexpr int64_t kVersion = 2;

// The file's metadata.
struct Manifest {
  // One block-paged tensor.
  struct Entry {
    std::string TensorName() const;
    std::string ScalesName() const;

    std::string part;
    int64_t layer = 0;
    int64_t first_head = 0;
    int64_t total_heads = 0;
    uint64_t header_digest = 0;  // Of its descriptor, tables and scales.
    uint64_t data_digest = 0;    // Of its pages.
  };

  // kDataLoss where it does not match its own digest.
  static absl::StatusOr<Manifest> Read(const hurray::Metadata& metadata);
  hurray::Metadata Write() const;

  int64_t version = kVersion;
  std::string model;
  std::string tag;
  int64_t first_token = 0;
  int64_t tokens = 0;
  // These two are since version 2.
  int64_t whole = 0;  // 1 where its pool had no shard.
  plan::TokenShard shard;
  std::vector<Entry> entries;
};

// Whether the file has any of a snapshot's keys.
bool IsSnapshot(const hurray::Metadata& metadata);

uint64_t DataDigest(const hurray::Tensor& pages);
// `scales` is null where there are none.
uint64_t HeaderDigest(const hurray::Tensor& pages,
                      const hurray::Tensor* scales);

absl::Status Damaged(std::string_view what);

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_FORMAT_H_
