#include "tests/kernels/cases.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <numeric>
#include <random>
#include <utility>

#include "tests/kernels/oracle.h"

namespace kvferry::kernels {
namespace {

constexpr int64_t kAlignment = 64;

constexpr Scale kScales[] = {{1, 1},           {0.25F, 1},
                             {16, 1},          {1, 8},
                             {0.0371F, 1},     {1, 0.0371F},
                             {3.3F, 0.7F},     {0x1p-20F, 1},
                             {0x1p9F, 1},      {0x1p112F, 1},
                             {0x1p-126F, 1},   {3e30F, 7e28F},
                             {1e-37F, 3e-38F}, {0x1p-10F, 0x1p-9F},
                             {147.0F, 1},      {1, 448.0F},
                             {256, 1},         {512, 1},
                             {2, 1},           {0x1p104F, 1},
                             {1e-12F, 1e12F},  {1e12F, 1e-12F}};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t n) { return static_cast<int64_t>(engine_() % n); }
  bool OneIn(int64_t n) { return Below(n) == 0; }
  template <typename T>
  T Of(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  std::mt19937_64& engine() { return engine_; }

 private:
  std::mt19937_64 engine_;
};

struct Dimension {
  int64_t extent;
  int64_t* stride;
};

Dimension Named(char name, const Shape& shape, int64_t pages, Layout& layout) {
  switch (name) {
    case 'P':
      return {pages, &layout.page};
    case 'K':
      return {shape.parts, &layout.part};
    case 'S':
      return {layout.page_size, &layout.slot};
    case 'H':
      return {shape.heads, &layout.head};
    case 'D':
      return {shape.dim / layout.split, &layout.dim_outer};
    default:
      return {layout.split, &layout.dim_inner};
  }
}

// One side of a copy, placed in the batch's memory.
struct Side {
  Layout layout;
  std::vector<int32_t> pages;
  int64_t first = 0;
  int64_t base = 0;
  std::vector<int32_t> positions;

  Tokens In(std::byte* memory) const {
    return {memory + base, pages.empty() ? nullptr : pages.data(), first,
            positions.empty() ? nullptr : positions.data()};
  }
};

// Gives `side` its split and strides, and a place at `end`, which it moves on.
// A tidy side is laid out as an engine would, and so takes the fast paths.
void LayOut(Random& random, const Shape& shape, int64_t pages, bool tidy,
            bool is_source, Side& side, int64_t& end) {
  Layout& layout = side.layout;
  std::string order = random.Of(
      {"KPSHDx", "PKHSDx", "PHSKDx", "PSHKDx", "HPSKDx", "PKHDxS", "PKHDSx"});
  if (!tidy) std::shuffle(order.begin(), order.end(), random.engine());
  layout.split = shape.dim;
  if (order.ends_with("DSx") || !tidy) {
    layout.split =
        std::gcd(shape.dim, tidy ? std::max(1, 16 / layout.element_bytes)
                                 : random.Of({1, 2, 3, 4, 6, 8, 1920}));
  }
  int64_t size = layout.element_bytes;
  side.base = (end + kAlignment - 1) / kAlignment * kAlignment +
              (tidy ? random.Of({0, 0, 0, 16, 3}) : random.Below(kAlignment));
  end = side.base;
  for (auto name = order.rbegin(); name != order.rend(); ++name) {
    const auto [extent, stride] = Named(*name, shape, pages, layout);
    if (!tidy && random.OneIn(6)) size += layout.element_bytes;
    *stride = size;
    if (extent == 1 && *name != 'P') {
      *stride = random.Below(99) * layout.element_bytes;
    } else if (!tidy && is_source && random.OneIn(12)) {
      *stride = 0;
    } else if (!tidy && random.OneIn(8)) {
      *stride = -size;
      side.base += (extent - 1) * size;
    }
    size *= extent;
  }
  end += size;
}

void Place(Random& random, const Shape& shape, int64_t tokens, bool tidy,
           bool is_source, Side& side, int64_t& end) {
  const int64_t page_size = side.layout.page_size;
  side.first = random.OneIn(2) ? 0 : random.Below(2 * page_size + 1);
  int64_t last = side.first + tokens;
  if (random.OneIn(5)) {
    const int gaps = random.Of({1, 3, 20});
    side.positions.resize(last + 1);
    last = random.Below(5);
    for (int32_t& position : side.positions)
      position = last += 1 + (random.OneIn(gaps) ? random.Below(4) : 0);
  }
  const int64_t pages = last / page_size + 1;
  if (!random.OneIn(4)) {
    side.pages.resize(pages);
    std::iota(side.pages.begin(), side.pages.end(), 0);
    std::shuffle(side.pages.begin(), side.pages.end(), random.engine());
  }
  LayOut(random, shape, pages, tidy, is_source, side, end);
}

struct Case {
  std::unique_ptr<const PagedCopy> op;
  Side source;
  Side destination;
  int64_t tokens = 0;
  std::vector<Scale> scales;

  Copy In(std::byte* memory) const {
    return {op.get(), op->kind() == Kind::kZero ? Tokens{} : source.In(memory),
            destination.In(memory), tokens,
            scales.empty() ? nullptr : scales.data()};
  }
};

Case RandomCase(Random& random, int64_t& end) {
  const bool tidy = !random.OneIn(3);
  const Shape shape{.parts = random.Of({1, 1, 2}),
                    .heads = random.Of({1, 2, 3}),
                    .dim = tidy ? random.Of({16, 64, 64, 80, 128, 320})
                                : random.Of({1, 5, 12, 24, 48, 120})};
  Case c;
  c.tokens = random.OneIn(3) ? random.Of({16, 32, 64}) : random.Below(70);
  Layout& in = c.source.layout;
  Layout& out = c.destination.layout;
  for (Layout* layout : {&in, &out}) {
    layout->page_size = random.Of({1, 3, 8, 16, 16, 16, 24, 64});
    layout->type = oracle::kCastTypes[random.Below(6)];
    layout->element_bytes = oracle::Width(layout->type);
  }
  if (random.OneIn(2)) {
    in.type = out.type = Type::kOpaque;
    in.element_bytes = out.element_bytes = random.Of({1, 2, 2, 4, 8, 16});
  } else if (random.OneIn(2)) {
    c.scales.resize(shape.parts * shape.heads);
    for (Scale& s : c.scales) s = kScales[random.Below(std::size(kScales))];
    if (random.OneIn(3)) std::ranges::fill(c.scales, Scale(c.scales[0]));
  }
  Place(random, shape, c.tokens, tidy, true, c.source, end);
  Place(random, shape, c.tokens, tidy, false, c.destination, end);
  c.op = random.OneIn(10)
             ? PagedCopy::CreateZero(shape, out)
             : PagedCopy::Create(shape, in, out, !c.scales.empty());
  return c;
}

// Zeroed, and aligned to kAlignment.
class Memory {
 public:
  explicit Memory(int64_t bytes) : storage_(bytes + kAlignment) {
    void* start = storage_.data();
    size_t space = storage_.size();
    std::align(kAlignment, bytes, start, space);
    bytes_ = {static_cast<std::byte*>(start), static_cast<size_t>(bytes)};
  }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> storage_;
  std::span<std::byte> bytes_;
};

// Runs the cases in `memory`, and compares that with the oracle's result.
std::string Check(std::span<const Case> cases, Stores stores,
                  std::span<std::byte> memory, const Executor& execute) {
  std::vector<std::byte> expected(memory.begin(), memory.end());
  std::vector<Copy> copies;
  for (const Case& c : cases) {
    oracle::Run(c.In(expected.data()));
    // In two steps, so that a batch also holds the same operation twice.
    Copy copy = c.In(memory.data());
    copy.tokens = c.tokens > 40 && c.tokens % 2 == 1 ? 32 : c.tokens;
    copies.push_back(copy);
    copy.source.first += copy.tokens;
    copy.destination.first += copy.tokens;
    copy.tokens = c.tokens - copy.tokens;
    copies.push_back(copy);
  }
  execute(copies, stores, memory);
  const auto [actual, wanted] = std::ranges::mismatch(memory, expected);
  if (actual == memory.end()) return "";
  return "byte " + std::to_string(actual - memory.begin()) + " is " +
         std::to_string(static_cast<int>(*actual)) + " instead of " +
         std::to_string(static_cast<int>(*wanted));
}

std::vector<uint32_t> CodesToTry(Type type) {
  std::vector<uint32_t> codes(oracle::Width(type) == 1 ? 256 : 65536);
  std::iota(codes.begin(), codes.end(), 0);
  if (type == Type::kFloat32) {
    Random random(1);
    for (uint32_t& code : codes) {
      code = (code << 16) +
             random.Of({0, 0, 1, -1, 0x1000, 0x3000, 0x1001, 0x8000, 0x7fff,
                        0x8001, static_cast<int>(random.Below(65536))});
    }
  }
  return codes;
}

}  // namespace

Layout DenseLayout(std::string_view order, const Shape& shape, Type type,
                   int64_t page_size, int64_t pages, int64_t split) {
  Layout layout{.type = type,
                .element_bytes = oracle::Width(type),
                .page_size = page_size,
                .split = split == 0 ? shape.dim : split};
  int64_t size = layout.element_bytes;
  for (auto name = order.rbegin(); name != order.rend(); ++name) {
    const char axis = *name == 'D' && split == 0 ? 'x' : *name;
    const auto [extent, stride] = Named(axis, shape, pages, layout);
    *stride = size;
    size *= extent;
  }
  return layout;
}

std::string CheckRandomBatch(uint64_t seed, const Executor& execute) {
  Random random(seed);
  int64_t end = kAlignment;
  std::vector<Case> cases(1 + random.Below(3));
  for (Case& c : cases) {
    c = RandomCase(random, end);
    if (c.op == nullptr) return "no kernel for a valid pair of layouts";
  }
  const Memory memory((end + kAlignment) / 8 * 8);
  for (size_t i = 0; i < memory.bytes().size(); i += 8) {
    const uint64_t bits = random.engine()();
    memcpy(&memory.bytes()[i], &bits, 8);
  }
  return Check(cases, random.Of({Stores::kCached, Stores::kStreaming}),
               memory.bytes(), execute);
}

std::string CheckCastValues(Type from, Type to, const Executor& execute) {
  const std::vector<uint32_t> codes = CodesToTry(from);
  // Each head reads the same values, under a scale of its own.
  const Shape shape{.heads = std::size(kScales), .dim = std::ssize(codes)};
  Case c{.source = {.layout = DenseLayout("D", shape, from, 1, 1)},
         .destination = {.layout = DenseLayout("HD", shape, to, 1, 1),
                         .base = shape.dim * oracle::Width(from)},
         .tokens = 1,
         .scales = {std::begin(kScales), std::end(kScales)}};
  c.op = PagedCopy::Create(shape, c.source.layout, c.destination.layout, true);
  const Memory memory(c.destination.base +
                      shape.heads * c.destination.layout.head);
  for (size_t i = 0; i < codes.size(); ++i) {
    memcpy(&memory.bytes()[i * oracle::Width(from)], &codes[i],
           oracle::Width(from));
  }
  return Check({&c, 1}, Stores::kCached, memory.bytes(), execute);
}

std::string CheckEveryCast(const Executor& execute) {
  for (const Type from : oracle::kCastTypes) {
    for (const Type to : oracle::kCastTypes) {
      const std::string error = CheckCastValues(from, to, execute);
      if (error.empty()) continue;
      return "type " + std::to_string(static_cast<int>(from)) + " to " +
             std::to_string(static_cast<int>(to)) + ": " + error;
    }
  }
  return "";
}

std::string CheckFarPages(const Executor& execute) {
  constexpr int64_t kFar = int64_t{5} << 30;
  constexpr int64_t kRow = 64;
  constexpr size_t kBytes = 2 * kFar + 4 * kRow;
  void* const mapped = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return "cannot reserve the address space";
  auto* const memory = static_cast<std::byte*>(mapped);
  const Shape shape{.heads = 2, .dim = kRow};
  Layout layout = DenseLayout("PD", shape, Type::kInt8, 1, 1);
  layout.head = kFar;
  const auto op = PagedCopy::Create(shape, layout, layout, false);
  const int32_t pages[] = {kFar / kRow, kFar / kRow + 1};
  memset(memory + kFar, 1, kRow);
  memset(memory + 2 * kFar, 2, kRow);
  const Copy copy{op.get(), {memory, pages}, {memory, pages + 1}, 1};
  execute({&copy, 1}, Stores::kStreaming, {memory, kBytes});
  const bool copied =
      std::count(memory + kFar, memory + kFar + 3 * kRow, std::byte{1}) ==
          2 * kRow &&
      std::count(memory + 2 * kFar, memory + kBytes, std::byte{2}) == 2 * kRow;
  munmap(mapped, kBytes);
  return copied ? "" : "a far page was not copied";
}

}  // namespace kvferry::kernels
