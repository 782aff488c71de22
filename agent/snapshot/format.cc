#include "agent/snapshot/format.h"

#include <algorithm>

#include "agent/base/digest.h"
#include "agent/base/status.h"

namespace kvferry::snapshot {
namespace {

using hurray::MetadataArray;
using hurray::MetadataItem;
using Entry = Manifest::Entry;

constexpr const char* kVersionKey = "kvferry.snapshot";
constexpr const char* kDigestKey = "kvferry.digest";

// Calls `one(key, field)` and `each(key, member)` in the order of the file.
template <typename Self, typename One, typename Each>
void ForEachField(Self& manifest, const One& one, const Each& each) {
  one("kvferry.model", manifest.model);
  one("kvferry.tag", manifest.tag);
  one("kvferry.first_token", manifest.first_token);
  one("kvferry.tokens", manifest.tokens);
  if (manifest.version >= 2) {
    one("kvferry.whole", manifest.whole);
    one("kvferry.token_rank", manifest.shard.rank);
    one("kvferry.token_ranks", manifest.shard.ranks);
    one("kvferry.token_block", manifest.shard.block);
  }
  each("kvferry.parts", &Entry::part);
  each("kvferry.layers", &Entry::layer);
  each("kvferry.first_heads", &Entry::first_head);
  each("kvferry.total_heads", &Entry::total_heads);
  each("kvferry.header_digests", &Entry::header_digest);
  each("kvferry.data_digests", &Entry::data_digest);
}

uint64_t DigestOf(const Manifest& manifest) {
  uint64_t digest = 0;
  const auto one = [&](const char*, const auto& field) {
    digest = Digest(Cat(field), digest);
  };
  ForEachField(manifest, one, [&](const char* key, auto member) {
    for (const Entry& entry : manifest.entries) one(key, entry.*member);
  });
  return digest;
}

template <typename T>
bool Take(const MetadataItem* item, T& field) {
  const T* value = std::get_if<T>(item);
  if (value != nullptr) field = *value;
  return value != nullptr;
}

}  // namespace

std::string Entry::TensorName() const { return Cat(part, ".", layer); }
std::string Entry::ScalesName() const { return Cat(TensorName(), ".scales"); }

bool IsSnapshot(const hurray::Metadata& metadata) {
  return std::ranges::any_of(metadata, [](const auto& entry) {
    return entry.key.starts_with("kvferry.");
  });
}

absl::StatusOr<Manifest> Manifest::Read(const hurray::Metadata& metadata) {
  const auto item = [&](const char* key) {
    return std::get_if<MetadataItem>(hurray::Find(metadata, key));
  };
  int64_t version = 0;
  if (!Take(item(kVersionKey), version)) {
    return Invalid("it is a Hurray file, but not a kvferry snapshot: its ",
                   "metadata has no ", kVersionKey);
  }
  if (version < 1 || version > kVersion) {
    return Refused("it is a snapshot of version ", version,
                   ", and this kvferry reads versions 1 to ", kVersion);
  }
  Manifest manifest{version};
  uint64_t digest = 0;
  bool whole = Take(item(kDigestKey), digest);
  ForEachField(
      manifest,
      [&](const char* key, auto& field) { whole &= Take(item(key), field); },
      [&](const char* key, auto member) {
        const auto* array =
            std::get_if<MetadataArray>(hurray::Find(metadata, key));
        const size_t count = array == nullptr ? 0 : array->items.size();
        manifest.entries.resize(std::max(manifest.entries.size(), count));
        whole &= count == manifest.entries.size();
        for (size_t i = 0; i < count; ++i) {
          whole &= Take(&array->items[i], manifest.entries[i].*member);
        }
      });
  if (!whole || digest != DigestOf(manifest)) return Damaged("its metadata");
  return manifest;
}

hurray::Metadata Manifest::Write() const {
  hurray::Metadata metadata;
  const auto one = [&](const char* key, const auto& field) {
    metadata.push_back({key, MetadataItem(field)});
  };
  one(kVersionKey, version);
  ForEachField(*this, one, [&](const char* key, auto member) {
    if (entries.empty()) return;
    MetadataArray array{hurray::TypeOf(entries[0].*member)};
    for (const Entry& entry : entries) array.items.emplace_back(entry.*member);
    metadata.push_back({key, std::move(array)});
  });
  one(kDigestKey, DigestOf(*this));
  return metadata;
}

uint64_t DataDigest(const hurray::Tensor& pages) {
  return Digest(pages.buffers()[0].chars(), 0);
}

uint64_t HeaderDigest(const hurray::Tensor& pages,
                      const hurray::Tensor* scales) {
  uint64_t digest = 0;
  for (const hurray::Tensor* tensor : {&pages, scales}) {
    if (tensor == nullptr) continue;
    digest = Digest(hurray::Encode(tensor->descriptor()).value_or(""), digest);
    for (size_t i = tensor == &pages; i < tensor->buffers().size(); ++i) {
      digest = Digest(tensor->buffers()[i].chars(), digest);
    }
  }
  return digest;
}

absl::Status Damaged(std::string_view what) {
  return absl::DataLossError(Cat("the file is damaged: the digest of ", what,
                                 " does not match; save it again"));
}

}  // namespace kvferry::snapshot
