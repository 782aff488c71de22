// How an engine describes its KV memory.
#ifndef KVFERRY_VIEW_H_
#define KVFERRY_VIEW_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// Each header with a status includes this one. Only an installed package has
// the check.
#if __has_include("kvferry/abseil_check.h")
#include "kvferry/abseil_check.h"
#endif

namespace kvferry {

// Where a view's memory is.
struct Location {
  enum class Kind { kHost, kCuda };
  Kind kind = Kind::kHost;
  int ordinal = 0;

  bool operator==(const Location&) const = default;
};

// One layer of one part, with the axes [page, slot, head, dim], or
// [page, slot, head, dim / x, x].
struct View {
  void* data = nullptr;  // The element at index zero.
  // A Hurray type, such as "bfloat16" or "float8_e4m3". For a type of fewer
  // than 8 bits, the shape and the strides count whole bytes.
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements. Empty means row-major.
  // Kept for as long as the memory may be touched, then dropped on any thread.
  std::shared_ptr<const void> owner;
  bool read_only = false;  // Such a pool can offer, but not pull.
  Location location;
};

// Which layers, heads and tokens a part holds.
struct Shard {
  // The model's number for each view, in order. Empty means 0, 1, 2, ...
  std::vector<int> layers;
  int first_head = 0;
  int total_heads = 0;  // In the whole model. Zero means the view's own count.
  // Context parallelism, which is the same for all parts of a pool. It holds
  // the tokens t with t / token_block % token_ranks == token_rank, in order and
  // with no gaps in its pages. Calls still count the tokens of the whole
  // request.
  int token_rank = 0;
  int token_ranks = 1;
  int token_block = 1;
};

// A named tensor of a pool: "key", "value", "latent", ...
struct Part {
  std::string name;
  std::vector<View> layers;
  // The default is the whole model, in one rank. Ranks that each hold a copy
  // of it set total_heads.
  Shard shard;
  // Empty, or for each layer one scale or one per head. An element's value is
  // stored * scale.
  std::vector<std::vector<float>> scales;
};

// A CUDA stream of the engine, as an integer. For a pool on a GPU, none stands
// for CUDA's default stream, which follows all but non-blocking streams.
using Stream = std::optional<uintptr_t>;

}  // namespace kvferry

#endif  // KVFERRY_VIEW_H_
