#include <algorithm>
#include <cstring>
#include <numeric>

#include "agent/plan/table.h"
#include "agent/snapshot/format.h"
#include "agent/snapshot/snapshot.h"
#include "hurray/file.h"

namespace kvferry::snapshot {
namespace {

template <typename T>
absl::StatusOr<hurray::Buffer> BufferOf(const std::vector<T>& values) {
  return hurray::CopyOf({reinterpret_cast<const char*>(values.data()),
                         values.size() * sizeof(T)});
}

int64_t TokenBytes(const plan::Plane& plane) {
  return plane.heads() * plane.dim() * plane.element.bytes;
}

// Writes one layer of one part at a time, through one buffer.
class Saver {
 public:
  Saver(const PoolAccess& pool, const SaveOptions& options,
        std::vector<int32_t> table)
      : pool_(pool),
        options_(options),
        table_(std::move(table)),
        page_size_(pool.geometry->page_size),
        begin_(pool.geometry->tokens.Before(options.first_token)),
        end_(pool.geometry->tokens.Before(options.tokens)),
        base_(begin_ / page_size_ * page_size_),
        pages_((end_ - base_ + page_size_ - 1) / page_size_) {}

  absl::Status Write(hurray::FileWriter& writer) {
    const plan::Geometry& geometry = *pool_.geometry;
    int64_t widest = 0;
    for (const plan::Plane& plane : geometry.planes) {
      widest = std::max(widest, TokenBytes(plane));
    }
    KVFERRY_ASSIGN_OR_RETURN(buffer_,
                             pool_.Staging(widest * pages_ * page_size_ + 1));
    Manifest manifest{
        kVersion,        geometry.model, options_.tag,   options_.first_token,
        options_.tokens, geometry.whole, geometry.tokens};
    if (begin_ == end_) return writer.Commit(manifest.Write());
    for (const plan::Plane& plane : geometry.planes) {
      Manifest::Entry entry{geometry.parts[plane.part], plane.layer,
                            plane.first_head, plane.total_heads};
      KVFERRY_RETURN_IF_ERROR(Add(plane, writer, entry));
      manifest.entries.push_back(std::move(entry));
    }
    return writer.Commit(manifest.Write());
  }

 private:
  absl::Status Add(const plan::Plane& plane, hurray::FileWriter& writer,
                   Manifest::Entry& entry) {
    KVFERRY_ASSIGN_OR_RETURN(const hurray::Buffer data, Gather(plane));
    KVFERRY_ASSIGN_OR_RETURN(const hurray::Tensor pages,
                             Paged(plane, entry.part, data));
    entry.data_digest = DataDigest(pages);
    entry.header_digest = HeaderDigest(pages, nullptr);
    KVFERRY_RETURN_IF_ERROR(writer.Add(entry.TensorName(), pages));
    if (plane.scales.empty()) return absl::OkStatus();
    KVFERRY_ASSIGN_OR_RETURN(const auto bytes, BufferOf(plane.scales));
    KVFERRY_ASSIGN_OR_RETURN(
        const auto scales,
        hurray::Tensor::Create({.type = hurray::ElementType::kFloat32,
                                .shape = {plane.scales.size()},
                                .buffers = {{.byte_size = bytes.size}}},
                               {bytes}));
    entry.header_digest = HeaderDigest(pages, &scales);
    return writer.Add(entry.ScalesName(), scales);
  }

  // Token-major pages, with zeros in the slots outside the request.
  absl::StatusOr<hurray::Buffer> Gather(const plan::Plane& plane) {
    const kernels::Layout from = plane.Layout();
    const int64_t each = TokenBytes(plane);
    const kernels::Layout dense{.type = from.type,
                                .element_bytes = from.element_bytes,
                                .page_size = page_size_,
                                .split = plane.dim(),
                                .page = each * page_size_,
                                .slot = each,
                                .head = each / plane.heads(),
                                .dim_inner = from.element_bytes};
    const auto op = kernels::PagedCopy::Create({1, plane.heads(), plane.dim()},
                                               from, dense, /*scaled=*/false);
    const int64_t first = begin_ - base_;
    const int64_t end = end_ - base_;
    const int64_t slots = pages_ * page_size_;
    std::memset(buffer_.get(), 0, first * each);
    std::memset(buffer_.get() + end * each, 0, (slots - end) * each);
    const kernels::Copy copy{
        op.get(),
        {pool_.regions[plane.region] + plane.offset, table_.data(), begin_},
        {buffer_.get(), nullptr, first},
        end - first};
    KVFERRY_RETURN_IF_ERROR(pool_.Run({&copy, 1}, kernels::Stores::kCached));
    return hurray::Buffer{buffer_.get(), static_cast<size_t>(slots * each)};
  }

  absl::StatusOr<hurray::Tensor> Paged(const plan::Plane& plane,
                                       const std::string& part,
                                       const hurray::Buffer& data) const {
    std::vector<uint32_t> order(pages_);
    std::iota(order.begin(), order.end(), 0);
    KVFERRY_ASSIGN_OR_RETURN(const auto table, BufferOf(order));
    KVFERRY_ASSIGN_OR_RETURN(
        const auto sequences,
        BufferOf(std::vector{uint32_t{0}, static_cast<uint32_t>(pages_)}));
    KVFERRY_ASSIGN_OR_RETURN(const auto type,
                             hurray::ElementTypeFromName(plane.element.name));
    const hurray::BlockPaged layout{
        .page_size = static_cast<uint32_t>(page_size_),
        .num_pages = static_cast<uint64_t>(pages_),
        .num_seqs = 1,
        .kv_role = part == "key"     ? hurray::KvRole::kKey
                   : part == "value" ? hurray::KvRole::kValue
                                     : hurray::KvRole::kGeneric,
        .layer_index = static_cast<uint32_t>(plane.layer)};
    return hurray::Tensor::Create(
        {.type = type,
         .shape = {static_cast<uint64_t>(end_ - base_),
                   static_cast<uint64_t>(plane.heads()),
                   static_cast<uint64_t>(plane.dim() * plane.element.packed)},
         .layout = layout,
         .buffers = {{data.size}, {table.size}, {sequences.size}}},
        {data, table, sequences});
  }

  const PoolAccess& pool_;
  const SaveOptions& options_;
  const std::vector<int32_t> table_;
  const int64_t page_size_;
  // These count only the tokens that the pool holds.
  const int64_t begin_;
  const int64_t end_;
  const int64_t base_;  // The first token of the first page.
  const int64_t pages_;
  std::shared_ptr<std::byte> buffer_;
};

}  // namespace

absl::Status Save(const PoolAccess& pool, const std::string& path,
                  const SaveOptions& options) {
  if (options.first_token >= options.tokens) {
    return Invalid("there is nothing to save from first_token ",
                   options.first_token, " to tokens ", options.tokens);
  }
  if (pool.ranks > 1 && options.tag.empty()) {
    return Invalid("with ", pool.ranks,
                   " ranks, a save needs a tag, so that two requests' files "
                   "cannot load as one; pass the same tag, such as a digest of "
                   "the prompt, on every rank and to load");
  }
  KVFERRY_ASSIGN_OR_RETURN(auto table,
                           plan::CheckTable(*pool.geometry, options.pages,
                                            options.first_token, options.tokens,
                                            /*distinct=*/false));
  KVFERRY_ASSIGN_OR_RETURN(auto writer,
                           hurray::FileWriter::Create(path, {.mode = 0600}));
  return Saver(pool, options, std::move(table)).Write(writer);
}

}  // namespace kvferry::snapshot
