#include "tests/libhurray/samples.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "hurray/dense.h"

namespace hurray {
namespace {

using enum ElementType;

Buffer Repeated(size_t count, char byte) {
  return CopyOf(std::string(count, byte)).value();
}

void AddLayouts(std::vector<NamedTensor>& samples) {
  const TileLevel outer{
      {2, 4}, LayoutTag::kStrided, LayoutTag::kTiled, {-1, 2}};
  const TileLevel inner{
      {2, 2}, LayoutTag::kColumnMajor, LayoutTag::kStrided, {}, {1, 2}};
  const auto add = [&](const Dims& shape, const Layout& layout) {
    samples.push_back({std::string(Name(Tag(layout))),
                       FromDense(Counting(shape), layout).value()});
  };
  for (const Layout& layout : std::initializer_list<Layout>{
           RowMajor(), ColumnMajor(), Strided{{-5, 1}}, Tiled{{outer, inner}},
           Morton{{2, 2}}, Hilbert{2}, Coo(), Csr(), Csc(),
           Composite{CompositionRule::kPartition, CombineOp::kNone, 3}}) {
    add({4, 4}, layout);
  }
  add({2, 2, 2}, Csf{.mode_order = {2, 0, 1}});
  add({3, 2, 2}, BlockPaged{.page_size = 2});
}

void AddSchemes(std::vector<NamedTensor>& samples) {
  const auto add = [&](const char* name, ElementType type, Quantization q,
                       std::vector<Buffer> buffers) {
    buffers.insert(buffers.begin(), Repeated(4 * BitWidth(type), 0x21));
    samples.push_back(
        {name, MakeTensor({.type = type, .shape = {2, 16}, .quantization = q},
                          std::move(buffers))});
  };
  const Buffer floats = BufferOf<float>({0.5, 2});
  const Buffer zeros = BufferOf<int32_t>({1, -2});
  const auto blocks = [](Scheme scheme) {
    return Quantization{
        .scheme = scheme, .axis = 1, .block_size = 16, .scale_buffer = 1};
  };
  add("per_tensor", kInt2, {.scale = 0.5, .zero_point = 1}, {});
  add("per_channel", kInt8,
      {.scheme = Scheme::kPerChannel,
       .scale_buffer = 1,
       .zero_point_buffer = 2},
      {floats, zeros});
  add("per_block", kInt4, blocks(Scheme::kPerBlock), {floats});
  add("nf4", kUint4, blocks(Scheme::kNf4), {floats});
  add("mxfp", kFloat6E3M2, blocks(Scheme::kMxfp), {Repeated(2, 126)});
}

void AddComposites(std::vector<NamedTensor>& samples) {
  const Tensor base =
      MakeTensor({.type = kInt8, .shape = {3}, .quantization = Quantization()},
                 {Repeated(3, 5)});
  const Tensor outlier =
      MakeTensor({.type = kFloat16, .shape = {2}, .layout = Coo{1}},
                 {BufferOf<uint16_t>({0x3C00}), BufferOf<uint64_t>({1})});
  const Tensor overlay =
      Tensor::Compose(
          Head(kFloat16, {3}, {CompositionRule::kOverlay, CombineOp::kAdd, 2}),
          {Placed(base, {3}, {0}, MemberRole::kBase),
           Placed(outlier, {3}, {1}, MemberRole::kCorrection)})
          .value();
  const Tensor extension = MakeTensor(
      {.type = kFirstExtension,
       .shape = {2},
       .statistics = Statistics{.computed_mask = Statistics::kNnz, .nnz = 2},
       .extension_type = ExtensionType{24, 1, true, false, 1, 7, 16, 63}},
      {Repeated(6, 0x3F)});
  samples.push_back({"overlay", overlay});
  samples.push_back({"extension", extension});
  samples.push_back(
      {"group", Tensor::Compose(Head(kUint8, {0}, {.member_count = 2}),
                                {overlay, Counting({0, 2})})
                    .value()});
}

}  // namespace

Tensor MakeTensor(Descriptor descriptor, std::vector<Buffer> buffers) {
  descriptor.buffers.clear();
  for (const Buffer& buffer : buffers) {
    descriptor.buffers.push_back({.byte_size = buffer.size});
  }
  return Tensor::Create(std::move(descriptor), std::move(buffers)).value();
}

Tensor Counting(const Dims& shape) {
  Tensor tensor = Tensor::Zeros(kInt16, shape).value();
  for (size_t i = 0; i < tensor.size(); ++i) {
    std::memcpy(tensor.data() + 2 * i, &i, 2);
  }
  return tensor;
}

Tensor Placed(const Tensor& tensor, const Dims& parent, const Dims& offset,
              std::optional<MemberRole> role) {
  Descriptor d = tensor.descriptor();
  d.shard = Shard{parent, offset};
  d.member_role = role;
  return MakeTensor(d, {tensor.buffers().begin(), tensor.buffers().end()});
}

Descriptor Head(ElementType type, const Dims& shape, Composite layout) {
  return {.type = type, .shape = shape, .layout = layout};
}

std::vector<NamedTensor> Samples() {
  std::vector<NamedTensor> samples;
  AddLayouts(samples);
  AddSchemes(samples);
  AddComposites(samples);
  return samples;
}

Tensor Sample(std::string_view name) {
  for (const NamedTensor& sample : Samples()) {
    if (sample.name == name) return sample.tensor;
  }
  std::abort();
}

Metadata SampleMetadata() {
  return {{"text", MetadataItem("caf\xC3\xA9")},
          {"signed", MetadataItem(int64_t{-5})},
          {"unsigned", MetadataItem(UINT64_MAX)},
          {"real", MetadataItem(0.125)},
          {"flag", MetadataItem(true)},
          {"bytes", MetadataItem(Bytes{{'\0', '\xFF'}})},
          {"list", MetadataArray{MetadataType::kString, {"a", ""}}},
          {"none", MetadataArray{MetadataType::kFloat64}}};
}

}  // namespace hurray
