// Descriptors: names, bytes, and the rules of the specification one by one.
#include "hurray/descriptor.h"

#include <cmath>

#include "tests/libhurray/testing.h"

namespace hurray {
namespace {

using enum ElementType;
using enum LayoutTag;

constexpr uint64_t k2To62 = uint64_t{1} << 62;

Descriptor Describe(ElementType type, const Dims& shape, const Layout& layout,
                    const Dims& sizes, uint64_t byte_offset = 0) {
  Descriptor d{type, shape, byte_offset, layout};
  for (uint64_t size : sizes) d.buffers.push_back({.byte_size = size});
  return d;
}

TEST(HurrayNames, TypesAnswerToTheirNamesAndAliases) {
  ASSERT_EQ(ElementTypes().size(), 26);
  for (ElementType type : ElementTypes()) {
    EXPECT_EQ(ElementTypeFromName(Name(type)).value(), type);
  }
  for (const auto& [name, type] : {std::pair{"F16", kFloat16},
                                   {" Half\r\n", kFloat16},
                                   {"BF16", kBFloat16},
                                   {"fp8-E4M3", kFloat8E4M3},
                                   {"torch.float8_e4m3fn", kFloat8E4M3}}) {
    EXPECT_EQ(ElementTypeFromName(name).value(), type);
  }
  // The fnuz types have another bias, so they are no aliases.
  for (const char* name : {"", "float8_e4m3fnuz", "extension", "f16 fp16"}) {
    EXPECT_TRUE(Fails(ElementTypeFromName(name), "use one of float16, "));
  }
}

TEST(HurrayNames, DevicesParseAndPrint) {
  EXPECT_EQ(ParseDevice("CUDA:3", "Peer").value(),
            (Device{DeviceKind::kCuda, 3, MemoryClass::kPeer}));
  EXPECT_EQ(ToString(ParseDevice("level-zero").value()), "level_zero:0");
  EXPECT_TRUE(Fails(ParseDevice("tpu"), "unknown device"));
  EXPECT_TRUE(Fails(ParseDevice("cuda:-1"), "a number from 0"));
  EXPECT_TRUE(Fails(ParseDevice("webgpu", "unified"), "no unified memory"));
}

TEST(HurrayDescriptor, EncodesTheSpecificationsWorkedExample) {
  std::string expected = Patched(std::string(61, '\0'), 0, 0x59525248, 4);
  for (const auto& [offset, byte] : {std::pair{4, 1},
                                     {6, 61},
                                     {14, 3},
                                     {15, 1},
                                     {16, 2},
                                     {20, 3},
                                     {28, 4},
                                     {44, 1},
                                     {45, 192},
                                     {53, 64}}) {
    expected = Patched(expected, offset, byte);
  }
  EXPECT_EQ(Encode(Describe(kFloat32, {3, 4}, RowMajor(), {192})).value(),
            expected);
}

TEST(HurrayDescriptor, ConcatenatedDescriptorsReadBackAndPrefixesDoNot) {
  std::string all;
  const std::vector<NamedTensor> samples = Samples();
  for (const NamedTensor& sample : samples) {
    ASSERT_TRUE(Encode(sample.tensor.descriptor(), &all).ok());
  }
  EXPECT_TRUE(Fails(Decode(all), "descriptor_length at offset 6"));
  std::string_view rest = all;
  for (const NamedTensor& sample : samples) {
    size_t used = 0;
    EXPECT_TRUE(Decode(rest, &used).value() == sample.tensor.descriptor());
    for (size_t size = 10; size < used; ++size) {
      const std::string cut(rest.substr(0, size));
      EXPECT_TRUE(Fails(Decode(cut), "descriptor_length at offset 6"));
      EXPECT_TRUE(Fails(Decode(Patched(cut, 6, size, 4)), " at offset "));
    }
    rest.remove_prefix(used);
  }
  EXPECT_TRUE(rest.empty());
}

TEST(HurrayDescriptor, OnlyANewerMinorVersionMayHaveATail) {
  const std::string longer = Patched(
      Encode(Describe(kInt8, {2}, RowMajor(), {2})).value() + "ab", 6, 55);
  EXPECT_TRUE(Fails(Decode(longer), "2 bytes past the last field"));
  EXPECT_TRUE(Decode(Patched(longer, 5, 1)).ok());
  EXPECT_TRUE(Fails(Decode(Patched(longer, 4, 0)), "version_major"));
}

// Each row changes one byte of a sample. The offsets are counted by hand.
TEST(HurrayDescriptor, ErrorsNameTheFieldAndItsOffset) {
  struct Case {
    std::string sample;
    size_t offset;
    uint8_t value;
    std::string field;
  };
  const Case cases[] = {
      {"row_major", 15, 0xF0, "layout_tag"},
      {"row_major", 53, 96, "buffers[0].alignment"},
      {"row_major", 57, 9, "buffers[0].device_tag"},
      {"row_major", 58, 1, "buffers[0].sync_mode"},
      {"row_major", 59, 0xF0, "buffers[0].memory_class"},
      {"tiled", 44, 0, "tiling[0].tile_shape"},
      {"tiled", 62, 1, "tiling[0].reserved"},
      {"tiled", 96, 5, "tiling[1].outer_layout"},
      {"morton", 48, 1, "morton_bits[1]"},
      {"hilbert", 44, 0, "hilbert_order"},
      {"hilbert", 48, 3, "hilbert_rank"},
      {"coo", 36, 8, "byte_offset"},
      {"coo", 52, 2, "is_sorted"},
      {"coo", 77, 8, "buffers[1].byte_size"},
      {"csr", 52, 1, "reserved"},
      {"csr", 91, 1, "buffers[1].memory_class"},
      {"csc", 93, 32, "buffers[2].byte_size"},
      {"csf", 64, 3, "mode_order[1]"},
      {"csf", 129, 8, "buffers[3].byte_size"},
      {"block_paged", 20, 5, "shape[0]"},
      {"block_paged", 52, 0, "page_size"},
      {"block_paged", 72, 3, "kv_role"},
      {"block_paged", 77, 2, "block_table_index_type"},
      {"block_paged", 85, 30, "buffers[0].byte_size"},
      {"block_paged", 117, 4, "buffers[2].byte_size"},
      {"composite", 44, 0xF0, "composition_rule"},
      {"overlay", 37, 0, "combine_op"},
      {"overlay", 40, 0, "member_count"},
      {"per_tensor", 66, 2, "quantization.scheme_version"},
      {"per_tensor", 67, 1, "quantization.flags"},
      {"per_tensor", 73, 2, "quantization.zero_point"},
      {"per_channel", 77, 4, "buffers[2].byte_size"},
      {"per_channel", 101, 2, "quantization.axis"},
      {"per_channel", 105, 0, "quantization.scale_buffer_index"},
      {"per_channel", 113, 1, "quantization.scale_type_tag"},
      {"per_block", 61, 12, "buffers[1].byte_size"},
      {"per_block", 89, 12, "quantization.block_size"},
      {"per_block", 97, 0, "quantization.zero_point_buffer_index"},
      {"nf4", 14, 0x48, "type_tag"},
      {"nf4", 89, 4, "quantization.block_size"},
      {"mxfp", 14, 0x49, "type_tag"},
      {"mxfp", 89, 8, "quantization.block_size"},
      {"extension", 125, 12, "extension_type.bit_width"},
      {"extension", 129, 2, "extension_type.packing_factor"},
      {"extension", 130, 0, "extension_type.is_float"},
      {"extension", 131, 1, "extension_type.is_signed"},
      {"extension", 132, 2, "extension_type.sign_bits"},
  };
  for (const auto& [name, offset, value, field] : cases) {
    const std::string bytes = Encode(Sample(name).descriptor()).value();
    EXPECT_TRUE(Fails(Decode(Patched(bytes, offset, value), nullptr, 1000),
                      field + " at offset " + std::to_string(1000 + offset)))
        << name;
  }
}

TEST(HurrayDescriptor, EachLayoutNeedsExactlyItsLastByte) {
  const TileLevel gaps{{2, 2}, kStrided, kStrided, {4, -1}, {1, 3}};
  const Descriptor cases[] = {
      Describe(kFloat6E2M3, {5}, RowMajor(), {6}),
      Describe(kBool, {3, 3}, ColumnMajor(), {66}, 64),
      Describe(kInt4, {4}, Strided{{-1}}, {3}, 2),
      Describe(kInt8, {1, 2}, Strided{{INT64_MIN, 1}}, {2}),
      Describe(kInt8, {k2To62, k2To62}, Strided{{0, 0}}, {1}),
      Describe(kInt8, {3, 3}, Tiled{{{{2, 2}}}}, {16}),
      Describe(kInt8, {4, 4}, Tiled{{gaps}}, {25}, 4),
      Describe(kInt8, {3, 3}, Morton{{2, 2}}, {16}),
      Describe(kInt8, {2, 8}, Morton{{1, 3}}, {44}),
      Describe(kInt8, {2, 2, 2}, Hilbert{1}, {8}),
  };
  for (Descriptor d : cases) {
    EXPECT_EQ(Validate(d), absl::OkStatus());
    --d.buffers[0].byte_size;
    EXPECT_TRUE(Fails(Validate(d), "buffers[0].byte_size"));
  }
  EXPECT_TRUE(Fails(Validate(Describe(kInt4, {4}, Strided{{-1}}, {3}, 1)),
                    "byte_offset"));
  EXPECT_TRUE(Fails(Validate(Describe(kInt8, {2, 2}, Hilbert{1}, {5})),
                    "must take 4 bytes"));
}

TEST(HurrayDescriptor, SizesThatWrapAreRefused) {
  const Descriptor cases[] = {
      Describe(kInt32, {k2To62}, RowMajor(), {64}),
      Describe(kBool, {k2To62, 4}, RowMajor(), {INT64_MAX}),
      Describe(kInt8, {5}, Strided{{k2To62}}, {64}),
      Describe(kInt8, {3}, Strided{{INT64_MIN}}, {64}),
      Describe(kInt8, {2, 2}, Tiled{{{{k2To62, 4}}}}, {64}),
      Describe(kInt8, {2, 2}, Morton{{UINT32_MAX, 2}}, {64}),
      Describe(kInt8, {k2To62, k2To62}, Hilbert{62}, {0}),
      Describe(kInt32, {k2To62, 4}, Coo{k2To62}, {0, 0}),
      Describe(kInt8, {k2To62, 1}, Csr(), {0, 0, 8}),
      Describe(kInt8, {0, k2To62, 4}, BlockPaged{1, 1}, {0, 0, 4}),
  };
  for (const Descriptor& d : cases) {
    EXPECT_TRUE(Fails(Validate(d), "byte_")) << Name(Tag(d.layout));
  }
  Descriptor shard = Describe(kInt8, {2}, RowMajor(), {2});
  shard.shard = {{4}, {UINT64_MAX}};
  EXPECT_TRUE(Fails(Validate(shard), "shard.shard_offset[0]"));
}

TEST(HurrayDescriptor, EmptyTensorsRoundTrip) {
  for (const Descriptor& d :
       {Describe(kInt8, {0}, RowMajor(), {0}),
        Describe(kInt8, {3, 0, 5}, Morton{{2, 1, 3}}, {0}),
        Describe(kInt8, {4, 5}, Csr(), {0, 0, 40})}) {
    EXPECT_TRUE(Decode(Encode(d).value()).value() == d);
  }
}

TEST(HurrayDescriptor, TilesNestEightDeepAndNoMore) {
  std::string bytes = Encode(Describe(kInt8, {1}, RowMajor(), {1})).value();
  bytes[15] = 4;
  for (int depth = 1; depth <= 9; ++depth) {
    const std::string level = Patched(std::string(12, '\0'), 0, 1);
    bytes.insert(36, Patched(level, 8, depth == 1 ? 0x0101 : 0x0401, 2));
    const auto decoded = Decode(Patched(bytes, 6, bytes.size()));
    EXPECT_TRUE(depth <= 8 ? decoded.ok() : Fails(decoded, "8 deep")) << depth;
  }
}

TEST(HurrayDescriptor, SectionsMustAgreeWithTheTensor) {
  const auto check = [](const char* sample, void (*change)(Descriptor&)) {
    Descriptor d = Sample(sample).descriptor();
    change(d);
    return Encode(d);
  };
  using D = Descriptor&;
  EXPECT_TRUE(Fails(check("strided", [](D d) { d.layout = Strided{{1}}; }),
                    "1 entries for a rank of 2"));
  EXPECT_TRUE(
      Fails(check("row_major", [](D d) { d.type = kLastExtension; }), "flags"));
  EXPECT_TRUE(Fails(check("extension", [](D d) { d.type = kInt8; }), "flags"));
  EXPECT_TRUE(Fails(check("row_major", [](D d) { d.buffers.resize(2); }),
                    "buffer_count"));
  EXPECT_TRUE(Fails(check("csf", [](D d) { d.shard = {d.shape, {0, 0, 0}}; }),
                    "cannot be a shard"));
  EXPECT_TRUE(Fails(
      check("csr", [](D d) { d.shard = {{kDynamic, 4}, {0, 0}}; }), "dynamic"));
  EXPECT_TRUE(
      Fails(check("nf4", [](D d) { d.shape[1] = kDynamic; }), "dynamic"));
  EXPECT_TRUE(
      Fails(check("coo", [](D d) { d.statistics = {Statistics::kNnz, 1}; }),
            "statistics.nnz"));
  EXPECT_TRUE(Fails(
      check("coo", [](D d) { d.statistics = {Statistics::kSparsity, 0, 1.5}; }),
      "sparsity_ratio"));
  EXPECT_TRUE(
      Fails(check("per_tensor", [](D d) { d.quantization->scale = NAN; }),
            "quantization.scale"));
  EXPECT_TRUE(
      Fails(check("group", [](D d) { d.member_role = MemberRole::kBase; }),
            "a head has no"));
}

TEST(HurrayDescriptor, QuantizationMayBePadded) {
  Descriptor d = Placed(Sample("nf4"), {2, 16}, {0, 0}).descriptor();
  d.quantization->padding = 3;
  const std::string bytes = Encode(d).value();
  EXPECT_EQ(bytes[77], 19);
  EXPECT_TRUE(Decode(bytes).value() == d);
  EXPECT_TRUE(Fails(Decode(Patched(bytes, 77, 15)), "the section's length"));
}

}  // namespace
}  // namespace hurray
