#include "tests/core/test_pool.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "agent/plan/description.h"

namespace kvferry::test {
namespace {

constexpr std::string_view kAxisLetters = "L2PSHDx";
enum Axis { kLayer, kPart, kPage, kSlot, kHead, kDim, kInner };
constexpr int kSplit = 2;  // The extent of x.

bool Has(std::string_view order, char axis) {
  return order.find(axis) != std::string_view::npos;
}

}  // namespace

void Require(bool condition, std::string_view claim) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", std::string(claim).c_str());
  std::abort();
}

std::shared_ptr<std::byte> AllocateExactly(size_t bytes) {
  void* block = nullptr;
  Require(posix_memalign(&block, 4096, bytes) == 0, "there is memory");
  std::memset(block, 0, bytes);
  return {static_cast<std::byte*>(block), std::free};
}

uint32_t ValueOf(uint64_t request, int64_t token, const Cell& cell) {
  uint64_t hash = request;
  for (const int64_t word : std::array<int64_t, 5>{token, cell.layer, cell.part,
                                                   cell.head, cell.d}) {
    hash = (hash + word + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return static_cast<uint32_t>(0x0100 + hash % 0x3e00) << 16;
}

TestPool::TestPool(PoolShape shape, const core::Origin& origin)
    : shape_(std::move(shape)),
      parts_(Has(shape_.order.key, '2') ? 2 : 1),
      width_(plan::FindElement(shape_.dtype).value().bytes) {
  if (shape_.order.value.empty()) shape_.order.value = shape_.order.key;
  strides_ = {StridesOf(shape_.order.key), StridesOf(shape_.order.value)};
  for (const int layer : shape_.layers) {
    for (int i = 0; i < parts_ * shape_.heads * shape_.dim; ++i) {
      cells_.push_back({layer, i / shape_.dim / shape_.heads,
                        shape_.first_head + i / shape_.dim % shape_.heads,
                        i % shape_.dim});
    }
  }
  size_ = cells_.size() * shape_.pages * shape_.slots * width_;
  memory_ = AllocateExactly(size_);
  for (int page = 0; page < shape_.pages; ++page) Junk(page);

  std::vector<Part> parts = {MakePart(0)};
  if (parts_ == 2) parts.push_back(MakePart(1));
  plan::PoolMemory found = plan::DescribeViews("model", parts).value();
  v1::Pool description = plan::Describe(*found.geometry).value();
  core::Issuer issuer{origin};
  issuer.secret.fill(origin.pool);
  const auto pool = std::make_shared<core::Pool>(
      std::move(issuer), std::move(found), std::move(description));
  pool->rank = shape_.rank;
  pool->ranks = shape_.ranks;
  if (shape_.mappable) pool->memory.add_regions()->set_offset(shape_.shared_as);
  pool_ = pool;
}

TestPool::Strides TestPool::StridesOf(std::string_view order) const {
  const bool split = Has(order, 'x');
  const Strides extents = {std::ssize(shape_.layers),
                           parts_,
                           shape_.pages,
                           shape_.slots,
                           shape_.heads,
                           split ? shape_.dim / kSplit : shape_.dim,
                           kSplit};
  Strides strides = {};
  int64_t stride = 1;
  for (auto letter = order.rbegin(); letter != order.rend(); ++letter) {
    const size_t axis = kAxisLetters.find(*letter);
    strides[axis] = stride;
    stride *= extents[axis];
  }
  return strides;
}

Part TestPool::MakePart(int part) const {
  const Strides& strides = strides_[part];
  Part result{
      .name = parts_ == 1 ? "latent"
              : part == 0 ? "key"
                          : "value",
      .shard = {shape_.layers, shape_.first_head, shape_.total_heads,
                shape_.token_rank, shape_.token_ranks, shape_.token_block}};
  for (const int layer : shape_.layers) {
    View view{At(0, 0, {layer, part, shape_.first_head, 0}),
              shape_.dtype,
              {shape_.pages, shape_.slots, shape_.heads, shape_.dim},
              {strides[kPage], strides[kSlot], strides[kHead], strides[kDim]}};
    if (strides[kInner] != 0) {
      view.shape.back() /= kSplit;
      view.shape.push_back(kSplit);
      view.strides.push_back(strides[kInner]);
    }
    result.layers.push_back(std::move(view));
    if (shape_.scale != 0) result.scales.push_back({shape_.scale});
  }
  return result;
}

std::byte* TestPool::At(int64_t page, int64_t slot, const Cell& cell) const {
  const Strides& strides = strides_[cell.part];
  int layer = 0;
  while (shape_.layers[layer] != cell.layer) ++layer;
  const int64_t within =
      strides[kInner] == 0
          ? cell.d * strides[kDim]
          : cell.d / kSplit * strides[kDim] + cell.d % kSplit * strides[kInner];
  return memory_.get() +
         width_ * (layer * strides[kLayer] + cell.part * strides[kPart] +
                   page * strides[kPage] + slot * strides[kSlot] +
                   (cell.head - shape_.first_head) * strides[kHead] + within);
}

// A bfloat16 is the upper half of a float32.
uint32_t TestPool::Get(int64_t page, int64_t slot, const Cell& cell) const {
  const std::byte* element = At(page, slot, cell);
  uint32_t bits = 0;
  for (int i = 0; i < width_; ++i) {
    bits = bits >> 8 | std::to_integer<uint32_t>(element[i]) << 24;
  }
  return bits;
}

void TestPool::Set(int64_t page, int64_t slot, const Cell& cell,
                   uint32_t bits) {
  std::byte* element = At(page, slot, cell);
  for (int i = width_ - 1; i >= 0; --i, bits <<= 8) {
    element[i] = static_cast<std::byte>(bits >> 24);
  }
}

void TestPool::Junk(int64_t page) {
  for (int slot = 0; slot < shape_.slots; ++slot) {
    for (const Cell& cell : cells_) Set(page, slot, cell, kJunk);
  }
}

bool TestPool::IsJunk(int64_t page) const {
  const uint32_t junk = width_ == 1 ? kJunk & 0xff000000 : kJunk;
  return std::all_of(cells_.begin(), cells_.end(), [&](const Cell& cell) {
    for (int slot = 0; slot < shape_.slots; ++slot) {
      if (Get(page, slot, cell) != junk) return false;
    }
    return true;
  });
}

}  // namespace kvferry::test
