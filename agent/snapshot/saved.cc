#include "agent/snapshot/saved.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <thread>

#include <future>
#include "agent/base/status.h"
#include "agent/plan/plan.h"
#include "agent/snapshot/foreign.h"
#include "hurray/file.h"

namespace kvferry::snapshot {
namespace {

// No digest covers the padding or a descriptor's minor version, so damage there
// would otherwise go unseen.
bool PaddingIsZero(const hurray::File& file, std::string_view bytes) {
  uint64_t end = 36;  // Where the header's reserved bytes start.
  const auto zero_until = [&](uint64_t offset) {
    return offset >= end &&
           bytes.substr(end, offset - end).find_first_not_of('\0') ==
               std::string::npos;
  };
  for (const auto& [place, tensor] : file.records()) {
    if (place.version_minor != 0 || !zero_until(place.offset)) {
      return false;
    }
    end = place.offset + place.descriptor_length;
    for (size_t i = 0; i < place.buffer_offsets.size(); ++i) {
      if (!zero_until(place.buffer_offsets[i])) return false;
      end = place.buffer_offsets[i] + tensor.buffers()[i].size;
    }
  }
  return file.records().empty() ||
         zero_until(end + -end % file.header().data_alignment);
}

// The pages must be in token order, as they are saved.
absl::StatusOr<View> ViewOf(const hurray::Tensor& tensor,
                            const Manifest& manifest) {
  const auto* paged =
      std::get_if<hurray::BlockPaged>(&tensor.descriptor().layout);
  KVFERRY_ASSIGN_OR_RETURN(const plan::Element element,
                           plan::FindElement(hurray::Name(tensor.type())));
  bool fits =
      paged != nullptr && !tensor.descriptor().quantization &&
      paged->num_seqs == 1 && paged->index_type == hurray::IndexType::kUint32 &&
      tensor.buffers()[1].size == paged->num_pages * sizeof(uint32_t) &&
      tensor.size().has_value() && tensor.shape()[2] % element.packed == 0;
  for (uint32_t i = 0; fits && i < paged->num_pages; ++i) {
    fits =
        std::memcmp(tensor.buffers()[1].data + i * sizeof i, &i, sizeof i) == 0;
  }
  if (!fits || tensor.shape()[0] > paged->num_pages * paged->page_size ||
      manifest.shard.Before(manifest.first_token) / paged->page_size *
                  paged->page_size +
              tensor.shape()[0] !=
          manifest.shard.Before(manifest.tokens)) {
    return Invalid("it is not the request's tokens, as pages in order");
  }
  return View{
      .data = tensor.buffers()[0].data,
      .dtype = std::string(element.name),
      .shape = {static_cast<int64_t>(paged->num_pages), paged->page_size,
                static_cast<int64_t>(tensor.shape()[1]),
                static_cast<int64_t>(tensor.shape()[2] / element.packed)}};
}

absl::Status AddEntry(const hurray::File& file, const Manifest::Entry& entry,
                      Saved& saved, std::vector<Part>& parts) {
  KVFERRY_ASSIGN_OR_RETURN(const auto pages, file.Get(entry.TensorName()));
  const auto scales = file.Get(entry.ScalesName());
  if (HeaderDigest(pages, scales.ok() ? &*scales : nullptr) !=
      entry.header_digest) {
    return Damaged("its descriptor, tables and scales");
  }
  auto part = std::find_if(parts.begin(), parts.end(),
                           [&](const Part& p) { return p.name == entry.part; });
  if (part == parts.end()) part = parts.insert(part, {entry.part});
  KVFERRY_ASSIGN_OR_RETURN(part->layers.emplace_back(),
                           ViewOf(pages, saved.manifest));
  const auto narrow = [](int64_t value) {
    return static_cast<int>(std::clamp<int64_t>(value, -1, INT32_MAX));
  };
  // A part's layers differ in their heads only where each is whole.
  const bool whole = entry.total_heads == part->layers.back().shape[2];
  const int total_heads = whole ? 0 : narrow(entry.total_heads);
  if (!part->shard.layers.empty() &&
      (part->shard.first_head != entry.first_head ||
       (part->shard.total_heads != total_heads && !whole &&
        part->shard.total_heads != 0))) {
    return Invalid("its heads are not those of the part's other layers");
  }
  part->shard.layers.push_back(narrow(entry.layer));
  part->shard.first_head = narrow(entry.first_head);
  part->shard.token_rank = saved.manifest.shard.rank;
  part->shard.token_ranks = saved.manifest.shard.ranks;
  part->shard.token_block = saved.manifest.shard.block;
  if (!whole) part->shard.total_heads = total_heads;
  if (scales.ok()) {
    if (scales->type() != hurray::ElementType::kFloat32 ||
        !scales->is_contiguous()) {
      return Invalid("its scales are not a float32 vector");
    }
    auto& values = part->scales.emplace_back(scales->size().value_or(0));
    std::copy_n(scales->data(), values.size() * sizeof(float),
                reinterpret_cast<std::byte*>(values.data()));
  }
  saved.tensors.push_back(pages);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Saved> Saved::Open(const std::string& path,
                                  const LoadOptions& options) {
  constexpr std::string_view kMagic = "HRRYFILE";
  KVFERRY_ASSIGN_OR_RETURN(hurray::Buffer bytes, hurray::ReadFile(path, 4096));
  if (bytes.chars().starts_with(kMagic)) {
    KVFERRY_ASSIGN_OR_RETURN(bytes, hurray::ReadFile(path));
  }
  return Parse(bytes, options);
}

absl::StatusOr<Saved> Saved::Parse(const hurray::Buffer& bytes,
                                   const LoadOptions& options) {
  const auto file = hurray::File::Parse(bytes);
  if (!file.ok()) {
    return absl::DataLossError(Cat("the file is cut short, damaged or not a ",
                                   "snapshot (", file.status().message(), ")"));
  }
  if (!IsSnapshot(file->metadata())) return ReadForeign(*file, bytes, options);
  Saved saved;
  KVFERRY_ASSIGN_OR_RETURN(saved.manifest, Manifest::Read(file->metadata()));
  const Manifest& manifest = saved.manifest;
  KVFERRY_RETURN_IF_ERROR(plan::CheckSame(
      "model", manifest.model, options.model.value_or(manifest.model)));
  if (options.sequence.value_or(0) != 0)
    return Invalid("a snapshot has only the sequence 0");
  if (!PaddingIsZero(*file, bytes.chars())) {
    return absl::DataLossError(
        "the file is damaged: its padding is not zero; save it again");
  }
  if (manifest.first_token < 0 || manifest.first_token >= manifest.tokens ||
      manifest.tokens > plan::kMaxTokens ||
      manifest.entries.size() > plan::kMaxPlanes) {
    return Invalid("its tokens or its tensors are outside the limits");
  }
  KVFERRY_RETURN_IF_ERROR(plan::CheckTokenShard(manifest.shard));
  std::vector<Part> parts;
  for (const Manifest::Entry& entry : manifest.entries) {
    KVFERRY_RETURN_IF_ERROR(Annotate(Cat("tensor ", Quoted(entry.TensorName())),
                                     AddEntry(*file, entry, saved, parts)));
  }
  KVFERRY_ASSIGN_OR_RETURN(saved.survey,
                           plan::DescribeViews(manifest.model, parts));
  const plan::Geometry& geometry = *saved.survey.geometry;
  const int64_t first =
      manifest.shard.Before(manifest.first_token) / geometry.page_size;
  saved.table.resize(first + geometry.pages);
  std::iota(saved.table.begin(), saved.table.end(), -first);
  return saved;
}

absl::Status Saved::CheckPages(int threads) const {
  std::atomic<size_t> next = 0;
  std::atomic<const Manifest::Entry*> damaged = nullptr;
  const auto check = [&] {
    for (size_t i = next++; i < tensors.size() && !damaged; i = next++) {
      if (DataDigest(tensors[i]) != manifest.entries[i].data_digest) {
        damaged = &manifest.entries[i];
      }
    }
  };
  {
    std::vector<std::future<void>> others;
    for (int i = 1; i < threads; ++i) {
      // With no thread to be had, it is deferred, and this one does it all.
      others.push_back(
          std::async(std::launch::async | std::launch::deferred, check));
    }
    check();
  }
  if (!damaged) return absl::OkStatus();
  return Damaged(Cat("tensor ", Quoted(damaged.load()->TensorName())));
}

}  // namespace kvferry::snapshot
