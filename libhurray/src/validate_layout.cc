// Rules on each layout, and the proof that its addresses lie in its buffers.
#include <bitset>

#include "src/addressing.h"
#include "src/saturating.h"
#include "src/validate.h"
#include "src/wire.h"

namespace hurray::internal {
namespace {

constexpr uint64_t kIndexBytes = sizeof(uint64_t);

Verdict CheckReach(const Descriptor& d) {
  if (!HasAddresses(d.shape)) return {};
  const Reach reach = ReachOf(d.shape, d.layout);
  const uint32_t bits = BitWidth(d);
  if (PackedBytes(bits, reach.before) > d.byte_offset) {
    return Blame("byte_offset", "is ", d.byte_offset,
                 ", so negative strides put an element before the buffer");
  }
  const uint64_t end =
      Add(d.byte_offset, PackedBytes(bits, Add(reach.after, 1)));
  if (Tag(d.layout) == LayoutTag::kHilbert) {
    return CheckExactSize(d, 0, "the curve", end);
  }
  if (end <= d.buffers[0].byte_size) return {};
  return Blame("buffers[0].byte_size", "is ", d.buffers[0].byte_size,
               ", but the last element ends at byte ",
               end == kHuge ? "2^63 or later" : Cat(end));
}

Verdict CheckLevel(const Descriptor& d, const Tiled& tiled, size_t i) {
  const TileLevel& level = tiled.levels[i];
  const auto field = [i](const char* name) {
    return FieldName("tiling", i, name);
  };
  const auto check_order = [&](LayoutTag order, const Strides& strides,
                               const char* name) -> Verdict {
    if (order == LayoutTag::kStrided) {
      return CheckPerDimension(d, field(name), strides.size());
    }
    if (order == LayoutTag::kRowMajor || order == LayoutTag::kColumnMajor) {
      return {};
    }
    return Blame(field(name), static_cast<int>(order),
                 " is not row-major, column-major or strided");
  };
  if (Verdict fault =
          CheckPerDimension(d, field("tile_shape"), level.tile_shape.size())) {
    return fault;
  }
  if (Product(level.tile_shape) == 0) {
    return Blame(field("tile_shape"), "every size must be above 0");
  }
  if (Verdict fault = check_order(level.outer_layout, level.outer_strides,
                                  "outer_layout")) {
    return fault;
  }
  if (i + 1 == tiled.levels.size()) {
    return check_order(level.inner_layout, level.inner_strides, "inner_layout");
  }
  if (level.inner_layout == LayoutTag::kTiled) return {};
  return Blame(field("inner_layout"), "must be tiled, since a level follows");
}

Verdict Check(const Descriptor& d, const Tiled& tiled) {
  if (tiled.levels.empty() || tiled.levels.size() > kMaxDepth) {
    return Blame("layout_tag", "a tiling has 1 to 8 levels");
  }
  for (size_t i = 0; i < tiled.levels.size(); ++i) {
    if (Verdict fault = CheckLevel(d, tiled, i)) return fault;
  }
  return {};
}

Verdict Check(const Descriptor& d, const Morton& morton) {
  if (Verdict fault = CheckPerDimension(d, "morton_bits", morton.bits.size())) {
    return fault;
  }
  const size_t rank = d.shape.size();
  for (size_t k = 0; k < rank; ++k) {
    if (morton.bits[k] == 0 ||
        (d.shape[k] != kDynamic && d.shape[k] > Pow2(morton.bits[k]))) {
      return Blame(Indexed("morton_bits", k), morton.bits[k],
                   " bits are too few for the dimension");
    }
  }
  return {};
}

Verdict Check(const Descriptor& d, const Hilbert& hilbert) {
  if (d.shape.size() < 2) return Blame("hilbert_rank", "must be at least 2");
  if (hilbert.order == 0 || hilbert.order > 62) {
    return Blame("hilbert_order", "must be from 1 to 62");
  }
  for (size_t k = 0; k < d.shape.size(); ++k) {
    if (d.shape[k] != Pow2(hilbert.order)) {
      return Blame(Indexed("shape", k), "must be 2^hilbert_order, or ",
                   Pow2(hilbert.order));
    }
  }
  return {};
}

Verdict CheckCompressed(const Descriptor& d, uint64_t nnz, size_t major) {
  if (d.shape.size() != 2) return Blame("rank", "CSR and CSC need rank 2");
  if (Verdict fault =
          CheckExactSize(d, 1, "the indices", Mul(nnz, kIndexBytes))) {
    return fault;
  }
  if (d.shape[major] == kDynamic) return {};
  return CheckExactSize(d, 2, "the pointers",
                        Mul(d.shape[major] + 1, kIndexBytes));
}

Verdict Check(const Descriptor& d, const Csf& csf) {
  const size_t rank = d.shape.size();
  if (rank < 3) return Blame("rank", "CSF needs rank 3 or more");
  if (Verdict fault =
          CheckPerDimension(d, "mode_order", csf.mode_order.size())) {
    return fault;
  }
  std::bitset<kMaxRank> seen;
  uint64_t parents = 1;
  for (size_t level = 0; level < rank; ++level) {
    const uint32_t mode = csf.mode_order[level];
    if (mode >= rank || seen[mode]) {
      return Blame(Indexed("mode_order", level), mode,
                   " is repeated or not below the rank");
    }
    seen[mode] = true;
    const size_t crd = 2 * level + 2;
    const uint64_t nodes =
        level + 1 == rank ? csf.nnz : d.buffers[crd].byte_size / kIndexBytes;
    if (csf.nnz == 0 && nodes != 0) {
      return CheckExactSize(d, crd, "crd of an empty tree", 0);
    }
    if (Verdict fault =
            CheckExactSize(d, crd - 1, "pos", Mul(parents + 1, kIndexBytes))) {
      return fault;
    }
    if (Verdict fault =
            CheckExactSize(d, crd, "crd", Mul(nodes, kIndexBytes))) {
      return fault;
    }
    parents = nodes;
  }
  return {};
}

Verdict CheckSparse(const Descriptor& d, uint64_t nnz) {
  Verdict fault;
  if (const auto* csf = std::get_if<Csf>(&d.layout)) {
    fault = Check(d, *csf);
  } else if (Tag(d.layout) == LayoutTag::kCoo) {
    fault = CheckExactSize(d, 1, "the indices",
                           Mul(nnz, d.shape.size() * kIndexBytes));
  } else {
    fault = CheckCompressed(d, nnz, Tag(d.layout) == LayoutTag::kCsr ? 0 : 1);
  }
  if (fault) return fault;
  if (nnz > Product(d.shape)) {
    return Blame("nnz", nnz, " is more than the shape holds");
  }
  return CheckExactSize(d, 0, "the values", PackedBytes(BitWidth(d), nnz));
}

Verdict Check(const Descriptor& d, const BlockPaged& paged) {
  if (d.shape.size() != 3) return Blame("rank", "block-paged needs rank 3");
  if (paged.page_size == 0) return Blame("page_size", "must be at least 1");
  if (paged.paged_axis != 0) return Blame("paged_axis", "must be 0");
  if (paged.kv_role > KvRole::kGeneric) {
    return Blame("kv_role", "must be 0, 1 or 2");
  }
  if (paged.index_type > IndexType::kUint64) {
    return Blame("block_table_index_type", "must be 0 or 1");
  }
  const uint64_t width = paged.index_type == IndexType::kUint32 ? 4 : 8;
  if (width == 4 && paged.num_pages > UINT32_MAX) {
    return Blame("num_pages", "needs a uint64 block table");
  }
  const uint64_t entries =
      paged.num_seqs == 0 ? 0 : d.buffers[1].byte_size / width;
  if (Verdict fault = CheckExactSize(d, 1, "block_table", entries * width)) {
    return fault;
  }
  if (Verdict fault = CheckExactSize(d, 2, "seq_ptr",
                                     (uint64_t{paged.num_seqs} + 1) * width)) {
    return fault;
  }
  if (d.shape[0] != kDynamic && d.shape[0] > Mul(entries, paged.page_size)) {
    return Blame("shape[0]", d.shape[0], " tokens do not fit in the ", entries,
                 " pages of the block table");
  }
  if (d.shape[1] == kDynamic || d.shape[2] == kDynamic) return {};
  const uint64_t elements =
      Product({paged.num_pages, paged.page_size, d.shape[1], d.shape[2]});
  return CheckExactSize(d, 0, "page_pool", PackedBytes(BitWidth(d), elements));
}

Verdict Check(const Descriptor& d, const Composite& head) {
  if (head.rule < CompositionRule::kPartition ||
      head.rule > CompositionRule::kGroup) {
    return Blame("composition_rule", "must be 1, 2 or 3");
  }
  const bool overlay = head.rule == CompositionRule::kOverlay;
  if (head.combine_op > CombineOp::kAdd ||
      overlay == (head.combine_op == CombineOp::kNone)) {
    return Blame("combine_op", "must be 1 or 2 for an overlay, and else 0");
  }
  if (head.member_count == UINT32_MAX) {
    return Blame("member_count", "open composites are not in Hurray 1.0");
  }
  if (overlay && head.member_count == 0) {
    return Blame("member_count", "an overlay needs a base");
  }
  if (d.quantization || d.member_role) {
    return Blame("flags", "a head has no quantization or member section");
  }
  return {};
}

}  // namespace

size_t LayoutBufferCount(const Descriptor& d) {
  const LayoutTag tag = Tag(d.layout);
  if (IsDense(tag)) return 1;
  if (tag == LayoutTag::kComposite) return 0;
  if (tag == LayoutTag::kCsf) return 2 * d.shape.size() + 1;
  return tag == LayoutTag::kCoo ? 2 : 3;
}

std::optional<uint64_t> StoredCount(const Layout& layout) {
  if (const auto* coo = std::get_if<Coo>(&layout)) return coo->nnz;
  if (const auto* csr = std::get_if<Csr>(&layout)) return csr->nnz;
  if (const auto* csc = std::get_if<Csc>(&layout)) return csc->nnz;
  if (const auto* csf = std::get_if<Csf>(&layout)) return csf->nnz;
  return std::nullopt;
}

Verdict CheckDenseFields(const Descriptor& d) {
  if (const auto* strided = std::get_if<Strided>(&d.layout)) {
    return CheckPerDimension(d, "strides", strided->strides.size());
  }
  if (const auto* tiled = std::get_if<Tiled>(&d.layout))
    return Check(d, *tiled);
  if (const auto* z = std::get_if<Morton>(&d.layout)) return Check(d, *z);
  if (const auto* h = std::get_if<Hilbert>(&d.layout)) return Check(d, *h);
  return {};
}

Verdict CheckLayout(const Descriptor& d) {
  const LayoutTag tag = Tag(d.layout);
  if (d.shape.empty() && tag != LayoutTag::kRowMajor) {
    return Blame("layout_tag", "a scalar must be row-major");
  }
  if (IsDense(tag)) {
    if (d.byte_offset > d.buffers[0].byte_size) {
      return Blame("byte_offset", d.byte_offset, " is past the ",
                   d.buffers[0].byte_size, " bytes of buffer 0");
    }
    if (Verdict fault = CheckDenseFields(d)) return fault;
    return CheckReach(d);
  }
  if (d.byte_offset != 0) {
    return Blame("byte_offset", "must be 0 for a ", Name(tag), " tensor");
  }
  if (IsSparse(tag)) return CheckSparse(d, *StoredCount(d.layout));
  return tag == LayoutTag::kBlockPaged
             ? Check(d, std::get<BlockPaged>(d.layout))
             : Check(d, std::get<Composite>(d.layout));
}

}  // namespace hurray::internal
