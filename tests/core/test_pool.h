// Tiny real pools, with address arithmetic of their own, so that tests can
// judge the planner and the kernels without using either.
#ifndef KVFERRY_TESTS_CORE_TEST_POOL_H_
#define KVFERRY_TESTS_CORE_TEST_POOL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/core/pull.h"

namespace kvferry::test {

// Ends the process where `condition` is false. For code that has no GoogleTest.
void Require(bool condition, std::string_view claim);

// Exactly `bytes` zeros on the heap, so that ASan sees any stray access. They
// start on a page, so that descriptions do not depend on the address.
std::shared_ptr<std::byte> AllocateExactly(size_t bytes);

// The axes in memory, outermost first: Layer, the 2 parts, Page, Slot, Head,
// Dim, and x for the inner half of a split dim.
struct Order {
  std::string_view key = "L2PSHD";
  std::string_view value;  // Empty where it is the key's.
};

// What vLLM, SGLang, TensorRT-LLM and Transformers use.
inline constexpr std::array<Order, 14> kEngineOrders = {{{"L2PSHD"},
                                                         {"L2PHSD"},
                                                         {"LP2SHD"},
                                                         {"LP2HSD"},
                                                         {"LPHS2D"},
                                                         {"LPSH2D"},
                                                         {"LHPS2D"},
                                                         {"PLHS2D"},
                                                         {"PLSH2D"},
                                                         {"PHLS2D"},
                                                         {"L2PHDS", "L2PHSD"},
                                                         {"LP2HDSx", "LP2HDS"},
                                                         {"2LPSHD"},
                                                         {"PL2HSD"}}};

struct PoolShape {
  // The token that lies in this place of a request's pages.
  int TokenAt(int place) const {
    return (place / token_block * token_ranks + token_rank) * token_block +
           place % token_block;
  }
  // How many of the tokens before this one it holds.
  int Held(int tokens) const {
    int place = 0;
    while (TokenAt(place) < tokens) ++place;
    return place;
  }

  Order order;  // With no 2 in it, the pool has the one part "latent".
  std::string dtype = "bfloat16";
  int pages = 4;
  int slots = 2;
  int dim = 4;
  std::vector<int> layers = {0, 1};
  int first_head = 0;
  int heads = 2;
  int total_heads = 2;
  int rank = 0;
  int ranks = 1;
  float scale = 0;  // Zero for none.
  bool mappable = false;
  int64_t shared_as = 0;  // The offset that its memory is said to have.
  int token_rank = 0;
  int token_ranks = 1;
  int token_block = 1;
};

// One element of a token. Layers and heads have their numbers in the model.
struct Cell {
  int layer, part, head, d;
};

// A float32 that bfloat16 holds exactly, as bits. It is positive and below 1.
uint32_t ValueOf(uint64_t request, int64_t token, const Cell& cell);

// Bits that no request has: what an engine leaves in a page that it reuses.
inline constexpr uint32_t kJunk = 0xeeee0000;

class TestPool {
 public:
  // Starts full of junk.
  TestPool(PoolShape shape, const core::Origin& origin);
  explicit TestPool(PoolShape shape, uint32_t id = 1)
      : TestPool(std::move(shape),
                 {{"127.0.0.1", 7400}, /*incarnation=*/1, id}) {}

  const PoolShape& shape() const { return shape_; }
  const core::PoolPtr& pool() const { return pool_; }
  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }
  const std::vector<Cell>& cells() const { return cells_; }

  // Float32 bits, in pools of bfloat16 or float32.
  uint32_t Get(int64_t page, int64_t slot, const Cell& cell) const;
  void Set(int64_t page, int64_t slot, const Cell& cell, uint32_t bits);

  void Junk(int64_t page);
  bool IsJunk(int64_t page) const;

 private:
  // In elements, for the axes L2PSHDx.
  using Strides = std::array<int64_t, 7>;

  Strides StridesOf(std::string_view order) const;
  Part MakePart(int part) const;
  std::byte* At(int64_t page, int64_t slot, const Cell& cell) const;

  PoolShape shape_;
  int parts_;
  int width_;
  size_t size_;
  std::array<Strides, 2> strides_;
  std::shared_ptr<std::byte> memory_;
  std::vector<Cell> cells_;
  core::PoolPtr pool_;
};

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_CORE_TEST_POOL_H_
