#include "trial/pools/pattern.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <optional>

#include "agent/base/status.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

// Rows start at one of so many places in a table that stays in the cache.
constexpr int64_t kWindows = 1 << 15;

// The last step of SplitMix64.
uint64_t Mix(uint64_t a, uint64_t b) {
  uint64_t x = (a + b) * 0x9e3779b97f4a7c15 + a;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

struct Stored {
  uint32_t bits = 0;
  double value = 0;
};

// Rounds to nearest even, and saturates. Nothing for a type with no cast.
std::optional<Stored> Store(std::string_view type, double value) {
  if (type == "int8") {
    const int whole = std::nearbyint(std::clamp(value, -128.0, 127.0));
    return Stored{static_cast<uint8_t>(whole), static_cast<double>(whole)};
  }
  struct Format {
    std::string_view name;
    int exponent_bits, mantissa_bits;
    double largest;
  };
  constexpr std::array<Format, 5> kFormats = {{{"float32", 8, 23, FLT_MAX},
                                               {"bfloat16", 8, 7, 0x1.fep127},
                                               {"float16", 5, 10, 65504},
                                               {"float8_e5m2", 5, 2, 57344},
                                               {"float8_e4m3", 4, 3, 448}}};
  const auto* format = std::ranges::find(kFormats, type, &Format::name);
  if (format == kFormats.end()) return std::nullopt;
  const int mantissa = format->mantissa_bits;
  const int lowest = 2 - (1 << (format->exponent_bits - 1));
  const double size = std::min(std::abs(value), format->largest);
  const int exponent = size == 0 ? lowest : std::max(std::ilogb(size), lowest);
  const double steps = std::nearbyint(std::ldexp(size, mantissa - exponent));
  const uint32_t sign = std::signbit(value);
  return Stored{(sign << (format->exponent_bits + mantissa)) +
                    ((exponent - lowest) << mantissa) +
                    static_cast<uint32_t>(steps),
                std::copysign(std::ldexp(steps, exponent - mantissa), value)};
}

float Rescale(float value, float from, float to) {
  int exponent = 0;
  const double ratio = static_cast<double>(from) / to;
  const bool exact = std::frexp(ratio, &exponent) == 0.5;
  return exact ? static_cast<float>(value * ratio) : value * from / to;
}

std::vector<std::byte> MakeTable(const PartSpec& from, const PartSpec& to) {
  const int width = to.element.bytes;
  std::vector<std::byte> table((kWindows + to.dim) * width);
  for (int64_t i = 0; i < kWindows + to.dim; ++i) {
    uint64_t bits = Mix(i, 1);
    const double value = std::ldexp(static_cast<int32_t>(bits),
                                    static_cast<int>(bits >> 62) - 28);
    if (const auto first = Store(from.element.name, value)) {
      bits = Store(to.element.name, Rescale(first->value, from.scale, to.scale))
                 .value_or(Stored{})
                 .bits;
    }
    std::memcpy(&table[i * width], &bits, std::min<size_t>(width, sizeof bits));
  }
  return table;
}

// One row of a view: `groups` runs of `run` elements.
struct Row {
  int width;
  int64_t groups, group_stride, run, stride;  // Strides in bytes.

  int64_t bytes() const { return groups * run * width; }

  // Writes `dense` into the row at `at`, or says whether the two are equal.
  bool Apply(bool write, std::byte* at, const std::byte* dense) const {
    if (stride == width) {
      return Each(write, at, dense, groups, group_stride, run * width);
    }
    bool equal = true;
    for (int64_t g = 0; g < groups; ++g, dense += run * width) {
      std::byte* start = at + g * group_stride;
      // A constant size turns each call into one load or store.
      equal &= width == 1   ? Each(write, start, dense, run, stride, 1)
               : width == 2 ? Each(write, start, dense, run, stride, 2)
                            : Each(write, start, dense, run, stride, width);
    }
    return equal;
  }

  [[gnu::always_inline]] static bool Each(bool write, std::byte* at,
                                          const std::byte* dense, int64_t count,
                                          int64_t step, size_t size) {
    for (int64_t i = 0; i < count; ++i, at += step, dense += size) {
      if (write) {
        std::memcpy(at, dense, size);
      } else if (std::memcmp(at, dense, size) != 0) {
        return false;
      }
    }
    return true;
  }
};

}  // namespace

void Poison(std::span<std::byte> bytes) {
  std::memset(bytes.data(), static_cast<int>(kPoison), bytes.size());
}

Pattern::Pattern(const PoolSpec& origin, const PoolSpec& holder) {
  for (const PartSpec& part : holder.parts) {
    const auto from =
        std::ranges::find(origin.parts, part.name, &PartSpec::name);
    Values& values = values_[part.name];
    for (const char c : part.name) values.seed = Mix(values.seed, c);
    values.width = part.element.bytes;
    values.table = MakeTable(from == origin.parts.end() ? part : *from, part);
  }
}

void Pattern::Fill(std::span<const Part> parts, const Request& request) const {
  Visit(Job::kFill, parts, request).IgnoreError();
}

absl::Status Pattern::Check(std::span<const Part> parts,
                            const Request& request) const {
  return Visit(Job::kCheck, parts, request);
}

absl::Status Pattern::CheckPoisoned(std::span<const Part> parts,
                                    const Request& request) const {
  return Visit(Job::kCheckPoisoned, parts, request);
}

absl::Status Pattern::Visit(Job job, std::span<const Part> parts,
                            const Request& request) const {
  if (parts.size() != values_.size()) {
    return absl::DataLossError(
        Cat("there are ", parts.size(), " parts, not ", values_.size()));
  }
  for (const Part& part : parts) {
    for (size_t index = 0; index < part.layers.size(); ++index) {
      KVFERRY_RETURN_IF_ERROR(VisitView(job, part, index, request));
    }
  }
  return absl::OkStatus();
}

absl::Status Pattern::VisitView(Job job, const Part& part, size_t index,
                                const Request& request) const {
  const auto& [seed, width, table] = values_.at(part.name);
  const View& view = part.layers[index];
  const bool split = view.shape.size() == 5;
  const Row row = {width, split ? view.shape[3] : 1, view.strides[3] * width,
                   view.shape.back(), view.strides.back() * width};
  const bool poisoned = job == Job::kCheckPoisoned;
  const std::vector<std::byte> blank(row.bytes(),
                                     poisoned ? kPoison : std::byte{0});
  const int layer = part.shard.layers[index];
  const uint64_t plane = Mix(Mix(seed, request.id), layer);
  const int64_t page_size = view.shape[1];
  const auto token_at = [&shard = part.shard](int64_t place) {
    return (place / shard.token_block * shard.token_ranks + shard.token_rank) *
               shard.token_block +
           place % shard.token_block;
  };
  for (int64_t entry = 0; token_at(entry * page_size) < request.tokens;
       ++entry) {
    for (int64_t local = 0; local < view.shape[2]; ++local) {
      const int64_t head = part.shard.first_head + local;
      std::byte* start = static_cast<std::byte*>(view.data) +
                         width * (request.pages[entry] * view.strides[0] +
                                  local * view.strides[2]);
      for (int64_t slot = 0; slot < page_size; ++slot) {
        const int64_t token = token_at(entry * page_size + slot);
        const std::byte* wanted =
            poisoned || token >= request.tokens
                ? blank.data()
                : &table[Mix(plane, head << 32 | token) % kWindows * width];
        if (!row.Apply(job == Job::kFill,
                       start + slot * view.strides[1] * width, wanted)) {
          return absl::DataLossError(
              Cat(poisoned ? "a stray write" : "wrong bytes", " in part ",
                  Quoted(part.name), ", layer ", layer, ", head ", head,
                  ", token ", token, " (page ", request.pages[entry], ")"));
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace kvferry::trial
