// The order of a descriptor's fields on the wire, stated once. An `Io` walks
// it to read them, to write them, or to find the offset of one. It has:
//
//   kReads                  whether the walk fills in the descriptor
//   Value(name, x)          a little-endian scalar
//   Array(name, xs, count)  that many scalars
//   Reserved(count)         zero bytes
//   Skip(name, count)       bytes with no meaning
//   Scope(name, index)      a prefix for the names that follow
//   Require(ok, cause)      a rule on the last field; false ends the walk
//
// Only a walk that reads may change the descriptor.
#ifndef HURRAY_SRC_WIRE_FIELDS_H_
#define HURRAY_SRC_WIRE_FIELDS_H_

#include <cstdint>
#include <optional>

#include "hurray/descriptor.h"

namespace hurray::internal {

inline constexpr uint32_t kHasQuantization = 1;
inline constexpr uint32_t kHasShard = 2;
inline constexpr uint32_t kHasExtensionType = 4;
inline constexpr uint32_t kHasStatistics = 8;
inline constexpr uint32_t kHasMember = 16;

template <typename Io>
class FieldWalk {
 public:
  FieldWalk(Io& io, Descriptor& descriptor) : io_(io), d_(descriptor) {}

  // Everything after the magic, the version and the length.
  void Run() {
    uint32_t flags = Flags(d_);
    io_.Value("flags", flags);
    io_.Require(flags < 2 * kHasMember, "a reserved bit is set");
    io_.Value("type_tag", d_.type);
    LayoutTag tag = Tag(d_.layout);
    io_.Value("layout_tag", tag);
    io_.Require((tag >= LayoutTag::kRowMajor && tag <= LayoutTag::kComposite) ||
                    tag == LayoutTag::kHilbert,
                "not a layout of Hurray 1.0");
    rank_ = d_.shape.size();
    io_.Value("rank", rank_);
    if (!io_.Require(rank_ <= kMaxRank, "above the limit of 64")) return;
    io_.Array("shape", d_.shape, rank_);
    io_.Value("byte_offset", d_.byte_offset);
    LayoutFields(tag);
    Buffers();
    if (flags & kHasQuantization) Section("quantization", d_.quantization);
    if (flags & kHasShard) Section("shard", d_.shard);
    if (flags & kHasStatistics) Section("statistics", d_.statistics);
    if (flags & kHasExtensionType) Section("extension_type", d_.extension_type);
    if (flags & kHasMember) Section("", d_.member_role);
  }

 private:
  template <typename T>
  T& As() {
    if constexpr (Io::kReads) d_.layout.emplace<T>();
    return *std::get_if<T>(&d_.layout);
  }

  template <typename T>
  void Section(const char* name, std::optional<T>& section) {
    if constexpr (Io::kReads) section.emplace();
    io_.Scope(name, -1);
    Fields(*section);
  }

  void Flag(const char* name, bool& flag) {
    uint8_t byte = flag;
    io_.Value(name, byte);
    io_.Require(byte <= 1, "must be 0 or 1");
    if constexpr (Io::kReads) flag = byte != 0;
  }

  void LayoutFields(LayoutTag tag) {
    switch (tag) {
      case LayoutTag::kRowMajor:
        break;
      case LayoutTag::kColumnMajor:
        As<ColumnMajor>();
        break;
      case LayoutTag::kStrided:
        return io_.Array("strides", As<Strided>().strides, rank_);
      case LayoutTag::kTiled:
        return Fields(As<Tiled>());
      case LayoutTag::kMorton:
        return io_.Array("morton_bits", As<Morton>().bits, rank_);
      case LayoutTag::kCoo:
        return Fields(As<Coo>());
      case LayoutTag::kCsr:
        io_.Value("nnz", As<Csr>().nnz);
        return io_.Reserved(8);
      case LayoutTag::kCsc:
        io_.Value("nnz", As<Csc>().nnz);
        return io_.Reserved(8);
      case LayoutTag::kCsf:
        return Fields(As<Csf>());
      case LayoutTag::kBlockPaged:
        return Fields(As<BlockPaged>());
      case LayoutTag::kComposite:
        return Fields(As<Composite>());
      case LayoutTag::kHilbert:
        return Fields(As<Hilbert>());
    }
  }

  void Fields(Tiled& tiled) {
    for (size_t i = 0; Io::kReads || i < tiled.levels.size(); ++i) {
      if constexpr (Io::kReads) tiled.levels.emplace_back();
      TileLevel& level = tiled.levels[i];
      io_.Scope("tiling", i);
      io_.Array("tile_shape", level.tile_shape, rank_);
      io_.Value("outer_layout", level.outer_layout);
      io_.Value("inner_layout", level.inner_layout);
      const bool nests = level.inner_layout == LayoutTag::kTiled;
      if (!io_.Require(!nests || i + 1 < kMaxDepth,
                       "tiles nest more than 8 deep")) {
        return;
      }
      io_.Reserved(2);
      if (level.outer_layout == LayoutTag::kStrided) {
        io_.Array("outer_strides", level.outer_strides, rank_);
      }
      if (level.inner_layout == LayoutTag::kStrided) {
        io_.Array("inner_strides", level.inner_strides, rank_);
      }
      if (!nests) return;
    }
  }

  void Fields(Coo& coo) {
    io_.Value("nnz", coo.nnz);
    Flag("is_sorted", coo.is_sorted);
    io_.Reserved(7);
  }

  void Fields(Csf& csf) {
    io_.Value("nnz", csf.nnz);
    io_.Array("mode_order", csf.mode_order, rank_);
    io_.Reserved(8);
  }

  void Fields(BlockPaged& paged) {
    io_.Value("page_size", paged.page_size);
    io_.Value("num_pages", paged.num_pages);
    io_.Value("paged_axis", paged.paged_axis);
    io_.Value("num_seqs", paged.num_seqs);
    io_.Value("kv_role", paged.kv_role);
    io_.Value("layer_index", paged.layer_index);
    io_.Value("block_table_index_type", paged.index_type);
    io_.Reserved(6);
  }

  void Fields(Composite& head) {
    io_.Value("composition_rule", head.rule);
    io_.Value("combine_op", head.combine_op);
    io_.Reserved(2);
    io_.Value("member_count", head.member_count);
  }

  void Fields(Hilbert& hilbert) {
    io_.Value("hilbert_order", hilbert.order);
    uint32_t rank = rank_;
    io_.Value("hilbert_rank", rank);
    io_.Require(rank == rank_, "differs from the tensor's rank");
  }

  void Buffers() {
    io_.Scope("", -1);
    uint8_t count = d_.buffers.size();
    io_.Value("buffer_count", count);
    if constexpr (Io::kReads) d_.buffers.resize(count);
    for (size_t i = 0; i < d_.buffers.size(); ++i) {
      BufferHandle& handle = d_.buffers[i];
      io_.Scope("buffers", i);
      io_.Value("byte_size", handle.byte_size);
      io_.Value("alignment", handle.alignment);
      io_.Value("device_tag", handle.device);
      io_.Value("sync_mode", handle.sync_mode);
      io_.Value("memory_class", handle.memory_class);
      io_.Reserved(1);
    }
  }

  static uint32_t PayloadBytes(Scheme scheme) {
    if (scheme == Scheme::kPerChannel) return 20;
    return scheme == Scheme::kPerBlock ? 24 : 16;
  }

  void Fields(Quantization& q) {
    uint32_t length = PayloadBytes(q.scheme) + q.padding;
    io_.Value("length", length);
    io_.Value("scheme_tag", q.scheme);
    io_.Require(q.scheme >= Scheme::kPerTensor && q.scheme <= Scheme::kMxfp,
                "not a scheme of Hurray 1.0");
    if (!io_.Require(length >= PayloadBytes(q.scheme),
                     "the scheme needs more than the section's length")) {
      return;
    }
    uint8_t version = 1;
    io_.Value("scheme_version", version);
    io_.Require(version == 1, "only version 1 is defined");
    const bool affine =
        q.scheme == Scheme::kPerChannel || q.scheme == Scheme::kPerBlock;
    uint16_t symmetric = affine && q.zero_point_buffer == kNoBuffer;
    io_.Value("flags", symmetric);
    io_.Require(symmetric <= (affine ? 1 : 0), "a reserved bit is set");
    if (q.scheme == Scheme::kPerTensor) {
      io_.Value("scale", q.scale);
      io_.Value("zero_point", q.zero_point);
      io_.Reserved(4);
    } else {
      io_.Value("axis", q.axis);
      if (q.scheme != Scheme::kPerChannel) {
        io_.Value("block_size", q.block_size);
      }
      io_.Value("scale_buffer_index", q.scale_buffer);
    }
    if (affine) {
      io_.Value("zero_point_buffer_index", q.zero_point_buffer);
      io_.Require((symmetric != 0) == (q.zero_point_buffer == kNoBuffer),
                  "must be 0xFFFFFFFF exactly when the scheme is symmetric");
      io_.Value("scale_type_tag", q.scale_type);
      io_.Reserved(3);
    }
    if constexpr (Io::kReads) q.padding = length - PayloadBytes(q.scheme);
    io_.Skip("padding", q.padding);
  }

  void Fields(Shard& shard) {
    io_.Array("parent_shape", shard.parent_shape, rank_);
    io_.Array("shard_offset", shard.offset, rank_);
  }

  void Fields(Statistics& s) {
    io_.Value("computed_mask", s.computed_mask);
    io_.Reserved(4);
    io_.Value("nnz", s.nnz);
    io_.Value("sparsity_ratio", s.sparsity_ratio);
    io_.Value("value_min", s.value_min);
    io_.Value("value_max", s.value_max);
    io_.Value("value_abs_max", s.value_abs_max);
    io_.Value("value_mean", s.value_mean);
    io_.Value("value_stddev", s.value_stddev);
    io_.Value("nm_n", s.nm_n);
    io_.Value("nm_m", s.nm_m);
    io_.Value("has_nan", s.has_nan);
    io_.Value("has_inf", s.has_inf);
    io_.Reserved(4);
  }

  void Fields(ExtensionType& type) {
    io_.Value("bit_width", type.bit_width);
    io_.Value("packing_factor", type.packing_factor);
    Flag("is_float", type.is_float);
    Flag("is_signed", type.is_signed);
    io_.Value("sign_bits", type.sign_bits);
    io_.Value("exponent_bits", type.exponent_bits);
    io_.Value("mantissa_bits", type.mantissa_bits);
    io_.Reserved(2);
    io_.Value("exponent_bias", type.exponent_bias);
    Flag("has_nan", type.has_nan);
    Flag("has_inf", type.has_inf);
    io_.Reserved(2);
  }

  void Fields(MemberRole& role) {
    io_.Value("member_role", role);
    io_.Reserved(15);
  }

  Io& io_;
  Descriptor& d_;
  uint32_t rank_ = 0;
};

}  // namespace hurray::internal

#endif  // HURRAY_SRC_WIRE_FIELDS_H_
