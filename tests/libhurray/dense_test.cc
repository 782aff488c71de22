// Addresses, values, data rules and composites.
#include "hurray/dense.h"

#include <cmath>
#include <random>

#include "tests/libhurray/testing.h"

namespace hurray {
namespace {

using enum ElementType;
using enum CompositionRule;

int64_t OffsetIn(const Dims& shape, const Layout& layout, const Dims& index) {
  return ElementOffset(FromDense(Counting(shape), layout).value(), index)
      .value()
      .value();
}

Buffer U64(std::initializer_list<uint64_t> values) { return BufferOf(values); }
Buffer U32(std::initializer_list<uint32_t> values) { return BufferOf(values); }
Buffer I8(std::initializer_list<int8_t> values) { return BufferOf(values); }

Tensor WithBuffer(const Tensor& tensor, size_t i, const Buffer& buffer) {
  std::vector<Buffer> buffers(tensor.buffers().begin(), tensor.buffers().end());
  buffers[i] = buffer;
  return MakeTensor(tensor.descriptor(), buffers);
}

TEST(HurrayAddresses, MatchTheSpecificationsExamples) {
  EXPECT_EQ(OffsetIn({3, 4}, RowMajor(), {1, 2}), 6);
  EXPECT_EQ(OffsetIn({3, 4}, ColumnMajor(), {1, 2}), 7);
  EXPECT_EQ(OffsetIn({3, 4}, Strided{{-4, 1}}, {2, 3}), -5);
  EXPECT_EQ(OffsetIn({6, 8}, Tiled{{{{2, 4}}}}, {3, 5}), 29);
  EXPECT_EQ(OffsetIn({4, 4}, Morton{{2, 2}}, {2, 3}), 14);
  EXPECT_EQ(OffsetIn({2, 8}, Morton{{1, 3}}, {1, 7}), 43);
  const int curve[] = {0, 3, 4, 5, 1, 2, 7, 6, 14, 13, 8, 9, 15, 12, 11, 10};
  for (uint64_t i = 0; i < 16; ++i) {
    EXPECT_EQ(OffsetIn({4, 4}, Hilbert{2}, {i / 4, i % 4}), curve[i]);
  }
  EXPECT_TRUE(Fails(ElementOffset(Counting({2}), {2}), "OUT_OF_RANGE"));
}

TEST(HurrayAddresses, AHilbertCurveStepsToNeighbours) {
  const Tensor curve = FromDense(Counting({8, 8, 8}), Hilbert{3}).value();
  const Reals cells = ValuesOf(Tensor::Wrap(curve.buffers()[0], kInt16, {512}));
  for (size_t i = 1; i < cells.size(); ++i) {
    const int a = cells[i - 1];
    const int b = cells[i];
    EXPECT_EQ(std::abs(a / 64 - b / 64) + std::abs(a / 8 % 8 - b / 8 % 8) +
                  std::abs(a % 8 - b % 8),
              1);
  }
}

TEST(HurrayAddresses, BuildsTheSpecificationsFiberTree) {
  const Tensor coo =
      MakeTensor({.type = kInt8, .shape = {2, 3, 4}, .layout = Coo{4}},
                 {I8({4, 1, 3, 2}), U64({1, 1, 2, 0, 0, 1, 1, 1, 0, 0, 2, 3})});
  const Tensor csf = FromDense(coo, Csf()).value();
  const Buffer expected[] = {
      I8({1, 2, 3, 4}), U64({0, 2}),       U64({0, 1}),      U64({0, 2, 3}),
      U64({0, 2, 1}),   U64({0, 1, 2, 4}), U64({1, 3, 0, 2})};
  for (size_t i = 0; i < 7; ++i) {
    EXPECT_EQ(csf.buffers()[i].chars(), expected[i].chars()) << i;
  }
  EXPECT_EQ(ElementOffset(csf, {1, 1, 2}).value(), 3);
  EXPECT_EQ(ElementOffset(coo, {1, 1, 0}).value(), 2);
  EXPECT_EQ(ElementOffset(csf, {1, 1, 1}).value(), std::nullopt);
}

// Bit `bit` of the element at `offset`.
bool BitOf(const Tensor& tensor, int64_t offset, uint32_t bit) {
  const int64_t at = offset * BitWidth(tensor.type()) + bit;
  return (static_cast<int>(tensor.data()[at >> 3]) >> (at & 7) & 1) != 0;
}

void ExpectSameBits(const Tensor& dense, const Tensor& other) {
  EXPECT_EQ(ToDense(other).value().buffers()[0].chars(),
            dense.buffers()[0].chars());
  for (uint64_t i = 0; i < dense.size() && other.members().empty(); ++i) {
    Dims index = dense.shape();
    for (uint64_t k = index.size(), rest = i; k-- > 0;
         rest /= dense.shape()[k]) {
      index[k] = rest % dense.shape()[k];
    }
    const std::optional<int64_t> offset = ElementOffset(other, index).value();
    for (uint32_t bit = 0; bit < BitWidth(dense.type()); ++bit) {
      ASSERT_EQ(offset && BitOf(other, *offset, bit), BitOf(dense, i, bit));
    }
  }
}

TEST(HurrayDense, EveryTypeKeepsItsBitsInEveryLayout) {
  std::mt19937 random(1);
  const TileLevel outer{{2, 4, 2}, LayoutTag::kColumnMajor, LayoutTag::kTiled};
  const std::pair<Dims, Layout> cases[] = {
      {{3, 5}, ColumnMajor()},
      {{3, 5}, Strided{{2, -7}}},
      {{3, 5, 2}, Tiled{{outer, {{1, 2, 2}}}}},
      {{3, 5, 2}, Morton{{3, 3, 3}}},
      {{4, 4}, Hilbert{2}},
      {{3, 5, 2}, Coo()},
      {{3, 5}, Csr()},
      {{3, 5}, Csc()},
      {{3, 2, 2, 3}, Csf{0, {3, 0, 2, 1}}},
      {{0, 2, 2}, Csf()},
      {{5, 3, 1}, BlockPaged{.page_size = 2, .index_type = IndexType::kUint64}},
      {{5, 3}, Composite{kPartition, CombineOp::kNone, 2}}};
  for (ElementType type : ElementTypes()) {
    for (const auto& [shape, layout] : cases) {
      SCOPED_TRACE(testing::Message()
                   << Name(type) << " " << Name(Tag(layout)));
      const Tensor dense = Tensor::Zeros(type, shape).value();
      const uint32_t bits = BitWidth(type);
      for (uint64_t i = 0; i < dense.size(); ++i) {
        if (random() % 3 == 0) continue;
        for (uint64_t at = i * bits; at < (i + 1) * bits; ++at) {
          dense.data()[at / 8] |= std::byte(random() % 2 << at % 8);
        }
      }
      ExpectSameBits(dense, FromDense(dense, layout).value());
    }
  }
}

TEST(HurrayDense, RefusesWhatWouldLoseDataOrExhaustMemory) {
  EXPECT_TRUE(
      Fails(FromDense(Counting({2, 2}), Strided{{0, 1}}), "one address"));
  EXPECT_TRUE(Fails(FromDense(Counting({2, 2}), Morton{{1}}), "morton_bits"));
  const uint64_t vast = uint64_t{1} << 40;
  const Tensor sparse =
      MakeTensor({.shape = {vast, vast}, .layout = Coo()}, {{}, {}});
  EXPECT_TRUE(Fails(ToDense(sparse), "RESOURCE_EXHAUSTED"));
  EXPECT_TRUE(Fails(ToDense(Counting({5}), {.max_elements = 4}), "limit of 4"));
}

TEST(HurrayDense, PartlyFilledPagesNeedTheirLengths) {
  const Tensor paged = MakeTensor(
      {.type = kInt8, .shape = {4, 1, 1}, .layout = BlockPaged{2, 3, 0, 2}},
      {I8({0, 1, 2, 3, 4, 5}), U32({2, 0, 2}), U32({0, 2, 3})});
  EXPECT_TRUE(CheckData(paged).ok());
  EXPECT_TRUE(Fails(ToDense(paged), "each sequence's length"));
  EXPECT_EQ(ValuesOf(paged, {.sequence_lengths = {3, 1}}), (Reals{4, 5, 0, 4}));
  EXPECT_EQ(
      ElementOffset(paged, {3, 0, 0}, {.sequence_lengths = {3, 1}}).value(), 4);
  EXPECT_TRUE(Fails(ToDense(paged, {.sequence_lengths = {1, 3}}), "no room"));
  EXPECT_TRUE(
      Fails(ToDense(paged, {.sequence_lengths = {3, 2}}), "add up to 5"));
}

TEST(HurrayValues, WideAndExtensionTypes) {
  EXPECT_EQ(ValuesOf(Tensor::Wrap(
                U64({0, 0xC000400000000000, 0, 0, 0, 0x7FFF000000000000}),
                kFloat128, {3})),
            (Reals{-2.5, 0, INFINITY}));
  EXPECT_EQ(ValuesOf(Tensor::Wrap(BufferOf<float>({1, -2}), kComplex64, {})),
            (Reals{1, -2}));
  EXPECT_EQ(ValuesOf(Tensor::Wrap(BufferOf<uint8_t>({0x81, 0x40, 0x20}),
                                  kFloat6E2M3, {4})),
            (Reals{0.125, 0.25, 0.5, 1}));
  EXPECT_EQ(ValuesOf(Sample("extension")), Reals(2, 1 + 0x3F3F / 65536.0));
}

TEST(HurrayValues, Statistics) {
  const Buffer data = BufferOf<float>({0, -4, 0, 4, NAN});
  const Tensor tensor = Tensor::Wrap(data, kFloat32, {5}).value();
  EXPECT_TRUE(
      ComputeStatistics(tensor).value() ==
      (Statistics{47, 3, 0.4, -4, 4, 4, 0, std::sqrt(8.0), 0, 0, 1, 0}));
  EXPECT_EQ(ComputeStatistics(Counting({0})).value().computed_mask, 33);
}

TEST(HurrayQuantization, BlocksFollowLogicalOrderAndMayBePartialAndShared) {
  const Tensor tensor = MakeTensor(
      {.type = kInt8,
       .shape = {2, 3},
       .layout = ColumnMajor(),
       .quantization = Quantization{.scheme = Scheme::kPerBlock,
                                    .axis = 1,
                                    .block_size = 2,
                                    .scale_buffer = 1,
                                    .zero_point_buffer = 1,
                                    .scale_type = kBFloat16}},
      // Scales 1, 2, 4 and 8, then zero points 0, 1, 2 and 3.
      {I8({1, 4, 2, 5, 3, 6}), U32({0x40003F80, 0x41004080, 0, 1, 2, 3})});
  EXPECT_EQ(ValuesOf(tensor), (Reals{1, 2, 4, 8, 12, 24}));
  EXPECT_EQ(ValuesOf(StoredElements(tensor)), (Reals{1, 2, 3, 4, 5, 6}));
}

TEST(HurrayQuantization, SparseGapsStayZero) {
  const Tensor tensor =
      MakeTensor({.type = kInt8,
                  .shape = {3},
                  .layout = Coo{1},
                  .quantization = Quantization{.scale = 2, .zero_point = 1}},
                 {I8({4}), U64({2})});
  EXPECT_EQ(ValuesOf(tensor), (Reals{0, 0, 6}));
}

TEST(HurrayData, IndexBuffersAreChecked) {
  const auto sparse = [](const Layout& layout, std::vector<Buffer> indices) {
    indices.insert(indices.begin(), I8({1, 2}));
    return MakeTensor({.type = kInt8, .shape = {2, 3}, .layout = layout},
                      indices);
  };
  const std::pair<Tensor, const char*> cases[] = {
      {sparse(Coo{2}, {U64({0, 0, 2, 0})}),
       "indices[2] at offset 16: 2 is not below 2"},
      {sparse(Coo{2}, {U64({1, 1, 1, 1})}), "appears twice"},
      {sparse(Coo{2, true}, {U64({1, 0, 0, 2})}), "out of order"},
      {sparse(Csr{2}, {U64({0, 3}), U64({0, 1, 2})}), "col_indices[1]"},
      {sparse(Csr{2}, {U64({1, 1}), U64({0, 2, 2})}), "col_indices[1]"},
      {sparse(Csr{2}, {U64({0, 1}), U64({1, 1, 2})}), "row_ptr[0]"},
      {sparse(Csr{2}, {U64({0, 1}), U64({0, 9, 2})}), "row_ptr[2]"},
      {sparse(Csc{2}, {U64({0, 1}), U64({0, 1, 1, 1})}), "col_ptr[3]"},
      {sparse(Csc{2}, {U64({0, 2}), U64({0, 1, 2, 2})}), "row_indices[1]"},
      {WithBuffer(Sample("csf"), 2, U64({1, 0})), "crd[1]"},
      {WithBuffer(Sample("csf"), 3, U64({0, 5, 4})), "pos[2]"},
      {WithBuffer(Sample("block_paged"), 1, U32({0, 2})),
       "block_table[1] at offset 4"},
      {WithBuffer(Sample("block_paged"), 2, U32({0, 3})), "seq_ptr[1]"}};
  for (const auto& [tensor, words] : cases) {
    EXPECT_TRUE(Fails(CheckData(tensor), words));
    EXPECT_TRUE(Fails(ToDense(tensor), words));
  }
}

TEST(HurrayData, ParametersAndCodesAreChecked) {
  const auto floats = [](float a, float b) { return BufferOf({a, b}); };
  const std::pair<Tensor, const char*> cases[] = {
      {WithBuffer(Sample("per_channel"), 1, floats(1, 0)),
       "scales[1] at offset 4"},
      {WithBuffer(Sample("per_channel"), 2, U32({128, 0})), "zero_points[0]"},
      {WithBuffer(Sample("per_block"), 1, floats(INFINITY, 1)), "scales[0]"},
      {WithBuffer(Sample("nf4"), 1, floats(0, -1)), "scales[1]"},
      {WithBuffer(Sample("mxfp"), 1, I8({1, 0})), "scales[1]"},
      {WithBuffer(Sample("mxfp"), 1, I8({-1, 1})), "scales[0]"},
      {MakeTensor({kFloat8E8M0, {2}}, {I8({1, -1})}), "values at offset 1"},
      {MakeTensor({kBool, {3}}, {I8({8})}), "after the last element"},
      {MakeTensor({kFloat6E2M3, {1}}, {I8({0, 0, 4})}),
       "after the last element"}};
  for (const auto& [tensor, words] : cases) {
    EXPECT_TRUE(Fails(CheckData(tensor), words));
  }
}

TEST(HurrayData, OnlyFilledSlotsNeedAScale) {
  const Tensor paged =
      MakeTensor({.type = kInt8,
                  .shape = {3, 1, 1},
                  .layout = BlockPaged{2, 2, 0, 1},
                  .quantization = Quantization{.scheme = Scheme::kPerBlock,
                                               .block_size = 2,
                                               .scale_buffer = 3}},
                 {I8({1, 1, 1, 1}), U32({1, 0}), U32({0, 2}),
                  BufferOf<float>({2, 0, 3, 4})});
  EXPECT_EQ(ValuesOf(paged), (Reals{3, 4, 2}));
  EXPECT_TRUE(Fails(CheckData(WithBuffer(paged, 1, U32({0, 1}))), "scales[1]"));
}

TEST(HurrayComposite, APartitionIsAcceptedExactlyWhenItCoversEachCellOnce) {
  std::mt19937 random(2);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Dims whole = {2, 3};
    std::vector<int> covered(6);
    std::vector<Tensor> members;
    for (int volume = 0; volume < 6;) {
      const Dims offset = {random() % 2, random() % 3};
      const Dims shape = {1 + random() % (2 - offset[0]),
                          1 + random() % (3 - offset[1])};
      members.push_back(Placed(Counting(shape), whole, offset));
      for (size_t i = 0; i < shape[0] * shape[1]; ++i, ++volume) {
        ++covered[(offset[0] + i / shape[1]) * 3 + offset[1] + i % shape[1]];
      }
    }
    const Composite rule{kPartition, {}, static_cast<uint32_t>(members.size())};
    const bool ok = Tensor::Compose(Head(kInt16, whole, rule), members).ok();
    ASSERT_EQ(ok, covered == std::vector<int>(6, 1));
    accepted += ok;
  }
  EXPECT_GT(accepted, 100);
}

TEST(HurrayComposite, MembersMustFitTheirRule) {
  const auto compose = [](CompositionRule rule,
                          const std::vector<Tensor>& members,
                          ElementType type = kInt16) {
    const CombineOp op =
        rule == kOverlay ? CombineOp::kReplace : CombineOp::kNone;
    return Tensor::Compose(
        Head(type, {2}, {rule, op, static_cast<uint32_t>(members.size())}),
        members);
  };
  const Tensor two = Counting({2});
  const Tensor base = Placed(two, {2}, {0}, MemberRole::kBase);
  const Tensor fix = Placed(Counting({1}), {2}, {1}, MemberRole::kCorrection);
  EXPECT_EQ(ValuesOf(compose(kOverlay, {base, fix})), (Reals{0, 0}));
  EXPECT_TRUE(Fails(compose(kOverlay, {fix}), "member 0: member_role"));
  EXPECT_TRUE(Fails(compose(kOverlay, {base, base}), "member 1: member_role"));
  EXPECT_TRUE(
      Fails(compose(kOverlay, {Placed(fix, {2}, {0}, MemberRole::kBase)}),
            "must span"));
  EXPECT_TRUE(
      Fails(compose(kOverlay, {Placed(two, {2}, {0})}), "member section"));
  EXPECT_TRUE(Fails(compose(kOverlay, {base}, kInt32), "type_tag"));
  EXPECT_TRUE(Fails(compose(kGroup, {base}), "member section"));
  EXPECT_TRUE(Fails(compose(kPartition, {two}), "shard section"));
  EXPECT_TRUE(
      Fails(compose(kPartition, {Placed(two, {3}, {0})}), "parent_shape"));
  EXPECT_TRUE(Fails(compose(kPartition, {}), "leave a gap"));

  const Tensor sparse =
      Placed(FromDense(two, Coo()).value(), {2}, {0}, MemberRole::kCorrection);
  EXPECT_TRUE(Fails(ToDense(compose(kOverlay, {base, sparse}).value()),
                    "UNIMPLEMENTED"));
  Tensor nested = two;
  for (int depth = 0; depth < 8; ++depth)
    nested = compose(kGroup, {nested}).value();
  EXPECT_TRUE(Fails(compose(kGroup, {nested}), "8 deep"));
}

TEST(HurrayComposite, AnOverlayAddsInTheHeadsType) {
  EXPECT_EQ(ValuesOf(Sample("overlay")), (Reals{5, 5, 6}));
  const auto sum = [](ElementType type, const Buffer& a, const Buffer& b) {
    const auto member = [&](const Buffer& data, MemberRole role) {
      return Placed(Tensor::Wrap(data, type, {3}).value(), {3}, {0}, role);
    };
    return ValuesOf(Tensor::Compose(
        Head(type, {3}, {kOverlay, CombineOp::kAdd, 2}),
        {member(a, MemberRole::kBase), member(b, MemberRole::kCorrection)}));
  };
  // 2048 + 1 and 2050 + 1 tie to even, and 65504 + 65504 overflows.
  EXPECT_EQ(sum(kFloat16, BufferOf<uint16_t>({0x6800, 0x6801, 0x7BFF}),
                BufferOf<uint16_t>({0x3C00, 0x3C00, 0x7BFF})),
            (Reals{2048, 2052, INFINITY}));
  EXPECT_EQ(sum(kFloat8E4M3, I8({0x7E, 1, 0x38}), I8({0x7E, 7, -0x48})),
            (Reals{448, 1.0 / 64, 0}));
  EXPECT_EQ(sum(kInt8, I8({127, -3, 0}), I8({1, 1, 0})), (Reals{-128, -2, 0}));
  EXPECT_EQ(sum(kFloat64, BufferOf({0.1, 5e-324, -1e308}),
                BufferOf({0.2, 5e-324, -1e308})),
            (Reals{0.1 + 0.2, 1e-323, -INFINITY}));
}

}  // namespace
}  // namespace hurray
