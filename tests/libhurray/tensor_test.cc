// Views and copies. The Python tests also compare them with NumPy at random.
#include "hurray/tensor.h"

#include "tests/libhurray/testing.h"

namespace hurray {
namespace {

using enum ElementType;

TEST(HurrayTensor, ViewsShareMemory) {
  const Tensor t = Counting({3, 4});
  const Tensor columns = t.Slice(-1, 3, -1, -2).value();
  EXPECT_EQ(ValuesOf(columns), (Reals{3, 1, 7, 5, 11, 9}));
  EXPECT_EQ(columns.data(), t.data() + 6);
  EXPECT_EQ(columns.strides(), (Strides{4, -2}));
  EXPECT_EQ(columns.nbytes(), 12);
  EXPECT_FALSE(columns.is_contiguous());
  EXPECT_EQ(ValuesOf(t.Select(0, -1)), (Reals{8, 9, 10, 11}));
  EXPECT_EQ(ValuesOf(t.Permute({1, 0})->Select(0, 1)), (Reals{1, 5, 9}));
  EXPECT_EQ(t.View({2, -1, 3})->shape(), (Dims{2, 2, 3}));
  EXPECT_EQ(t.Slice(1, 0, 4, 2)->View({6})->strides(), Strides{2});
  EXPECT_EQ(t.Select(0, 0)->BroadcastTo({2, 4})->strides(), (Strides{0, 1}));
  EXPECT_EQ(t.Reinterpret(kBFloat16)->data(), t.data());
}

TEST(HurrayTensor, AViewKeepsItsMemoryAlive) {
  std::weak_ptr<const void> owner;
  std::optional<Tensor> view;
  {
    const Tensor t = Counting({4});
    owner = t.buffers()[0].owner;
    view = t.Slice(0, 2, 4).value();
  }
  EXPECT_EQ(ValuesOf(*view), (Reals{2, 3}));
  EXPECT_FALSE(owner.expired());
  view.reset();
  EXPECT_TRUE(owner.expired());
}

TEST(HurrayTensor, BadViewsAreRefused) {
  const Tensor t = Counting({3, 4});
  EXPECT_TRUE(Fails(t.Slice(0, 0, 4), "OUT_OF_RANGE"));
  EXPECT_TRUE(Fails(t.Slice(0, 2, 1), "OUT_OF_RANGE"));
  EXPECT_TRUE(Fails(t.Slice(0, 0, 1, 0), "step"));
  EXPECT_TRUE(Fails(t.Select(2, 0), "axis 2"));
  EXPECT_TRUE(Fails(t.Select(0, INT64_MIN), "OUT_OF_RANGE"));
  EXPECT_TRUE(Fails(t.View({5, -1}), "number of elements"));
  EXPECT_TRUE(Fails(t.View({-1, -1}), "single -1"));
  EXPECT_TRUE(Fails(t.Permute({1, 0})->View({12}), "contiguous first"));
  EXPECT_TRUE(Fails(t.Permute({1, 1}), "twice"));
  EXPECT_TRUE(Fails(t.BroadcastTo({3, 8}), "cannot broadcast"));
  EXPECT_TRUE(Fails(t.Reinterpret(kInt32), "another width"));
  EXPECT_TRUE(Fails(Sample("csr").Select(0, 0), "UNIMPLEMENTED"));
  EXPECT_TRUE(Fails(Sample("nf4").Select(0, 0), "UNIMPLEMENTED"));
  EXPECT_TRUE(Fails(Tensor::Wrap(t.buffers()[0], kInt32, {7}), "needs 28"));
  EXPECT_TRUE(Fails(Tensor::Zeros(kInt32, {1ULL << 62}), "too large"));
  EXPECT_TRUE(Fails(Tensor::Zeros(kInt8, {1ULL << 60}), "RESOURCE_EXHAUSTED"));
}

TEST(HurrayTensor, SubByteViewsLeaveTheirNeighboursAlone) {
  const Tensor t =
      Tensor::Wrap(BufferOf<uint8_t>({0x21, 0x43, 0x65}), kUint4, {6}).value();
  EXPECT_TRUE(Fails(t.Slice(0, 1, 3), "start on a byte"));
  const Tensor odd = t.Slice(0, 2, 5).value();
  EXPECT_EQ(odd.Compact()->buffers()[0].chars(), "\x43\x05");
  EXPECT_EQ(odd.Clear(), absl::OkStatus());
  EXPECT_EQ(ValuesOf(t), (Reals{1, 2, 0, 0, 0, 6}));
}

TEST(HurrayTensor, CopiesMayOverlapOrChangeLayout) {
  const Tensor t = Counting({5});
  EXPECT_EQ(t.CopyFrom(t.Slice(0, 4, -1, -1).value()), absl::OkStatus());
  EXPECT_EQ(ValuesOf(t), (Reals{4, 3, 2, 1, 0}));
  const Tensor square = Tensor::Empty(kInt16, {4, 4}).value();
  EXPECT_EQ(square.CopyFrom(Sample("hilbert")), absl::OkStatus());
  EXPECT_EQ(ValuesOf(square), ValuesOf(Counting({4, 4})));
}

TEST(HurrayTensor, RefusedWritesChangeNothing) {
  const Tensor t = Counting({2});
  EXPECT_TRUE(Fails(t.CopyFrom(Tensor::Zeros(kUint16, {2}).value()),
                    "uint16 into int16"));
  EXPECT_TRUE(Fails(t.CopyFrom(Counting({1})), "shape [1] into [2]"));
  EXPECT_TRUE(Fails(t.BroadcastTo({2, 2})->Select(0, 0)->Clear(), "read-only"));
  const Device gpu{DeviceKind::kCuda, 1};
  EXPECT_TRUE(
      Fails(Tensor::Wrap(t.buffers()[0], kInt16, {2}, gpu)->Clear(), "cuda:1"));
  EXPECT_EQ(ValuesOf(t), (Reals{0, 1}));
}

TEST(HurrayTensor, AViewResolvesADynamicDimension) {
  const Tensor t =
      Tensor::Wrap(Counting({6}).buffers()[0], kInt16, {kDynamic, 2}).value();
  EXPECT_EQ(t.size(), std::nullopt);
  EXPECT_TRUE(Fails(ToDense(t), "dynamic"));
  EXPECT_EQ(t.View({-1, 2})->shape(), (Dims{3, 2}));
  EXPECT_TRUE(Fails(t.View({2, 3}), "does not match"));
  EXPECT_TRUE(Fails(t.View({4, 2}), "byte_size"));
}

TEST(HurrayTensor, AWrittenViewLeavesOutTheRestOfItsBuffer) {
  const Tensor t = Counting({100, 4});
  const Tensor row = t.Select(0, 1)->Compact().value();
  EXPECT_EQ(row.data(), t.data() + 8);
  EXPECT_EQ(row.buffers()[0].size, 8);
  const Tensor column = t.Slice(0, 0, 2)->Select(1, 1).value();
  EXPECT_EQ(ReadStream(StreamOf(column))->at(0).tensor.buffers()[0].chars(),
            BufferOf<int16_t>({1, 5}).chars());
  const Tensor quantized = Sample("per_tensor").Select(1, 0).value();
  EXPECT_EQ(ValuesOf(quantized.Compact()), (Reals{0, 0}));
}

}  // namespace
}  // namespace hurray
