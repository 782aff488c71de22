// Streams and files.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "hurray/file.h"
#include "tests/libhurray/testing.h"

namespace hurray {
namespace {

namespace fs = std::filesystem;
using enum ElementType;

// Reads `bytes` in pieces of at most `most`, and notes the largest request.
StreamReader Trickle(std::string_view bytes, size_t most, size_t& largest) {
  return StreamReader([=, &largest](absl::Span<std::byte> out) mutable {
    largest = std::max(largest, out.size());
    const size_t count = bytes.copy(reinterpret_cast<char*>(out.data()),
                                    std::min(most, out.size()));
    bytes.remove_prefix(count);
    return count;
  });
}

TEST(HurrayStream, SamplesArriveInPieces) {
  std::vector<NamedTensor> samples = Samples();
  samples.push_back({"large", Counting({700000})});
  std::string bytes;
  for (const NamedTensor& sample : samples) bytes += StreamOf(sample.tensor);
  size_t largest = 0;
  StreamReader reader = Trickle(bytes, 7, largest);
  for (const NamedTensor& sample : samples) {
    const Tensor tensor = reader.Next().value().value();
    EXPECT_TRUE(tensor.descriptor() == sample.tensor.descriptor());
    EXPECT_TRUE(StreamOf(tensor) == StreamOf(sample.tensor)) << sample.name;
    for (const Buffer& buffer : tensor.buffers()) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data) % 64, 0);
    }
  }
  EXPECT_FALSE(reader.Next().value());
}

TEST(HurrayStream, EveryCutInsideATensorIsRefused) {
  const std::string bytes = StreamOf(Sample("group"));
  EXPECT_TRUE(ReadStream("")->empty());
  for (size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_TRUE(Fails(ReadStream(bytes.substr(0, size)), " at offset "))
        << size;
  }
}

TEST(HurrayStream, HugeClaimsAllocateLittle) {
  const std::string small = StreamOf(Counting({2}));
  const std::string head =
      Encode(Head(kInt8, {0}, {.member_count = 1})).value();
  std::string deep;
  for (int i = 0; i < 10000; ++i) deep += head;
  const std::pair<std::string, const char*> cases[] = {
      {Patched(small, 37, 1ULL << 60, 8), "buffers[0] at offset 53"},
      {Patched(small, 6, UINT32_MAX, 4), "descriptor_length at offset 6"},
      {Patched(head, 40, UINT32_MAX - 1, 4), "member_count at offset 40"},
      {deep, "layout_tag at offset 375: composites nest"}};
  for (const auto& [bytes, words] : cases) {
    size_t largest = 0;
    StreamReader reader = Trickle(bytes, SIZE_MAX, largest);
    EXPECT_TRUE(Fails(reader.Next(), words));
    EXPECT_TRUE(Fails(reader.Next(), words));
    EXPECT_LE(largest, 1 << 20);
  }
}

class HurrayFile : public testing::Test {
 protected:
  HurrayFile() {
    EXPECT_NE(mkdtemp(folder_.data()), nullptr);
    path_ = folder_ + "/t.hrry";
  }
  ~HurrayFile() override { fs::remove_all(folder_); }

  std::string Saved(absl::Span<const NamedTensor> tensors,
                    const Metadata& metadata = {}) {
    EXPECT_EQ(Save(path_, tensors, metadata), absl::OkStatus());
    return ReadBytes(path_);
  }

  void ExpectOnly(const std::string& bytes) {
    EXPECT_TRUE(ReadBytes(path_) == bytes);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
  }

  static absl::StatusOr<File> Parse(const std::string& bytes) {
    return File::Parse(CopyOf(bytes).value());
  }

  std::string folder_ = testing::TempDir() + "hurray-XXXXXX";
  std::string path_;
};

TEST_F(HurrayFile, SamplesAndMetadataRoundTrip) {
  const std::vector<NamedTensor> samples = Samples();
  for (const WriteOptions& options :
       {WriteOptions(), WriteOptions{16384, true, false}}) {
    ASSERT_EQ(Save(path_, samples, SampleMetadata(), options),
              absl::OkStatus());
    const File file = File::Open(path_).value();
    EXPECT_TRUE(file.metadata() == SampleMetadata());
    EXPECT_EQ(file.header().flags, options.sorted_index ? 7 : 5);
    EXPECT_EQ(file.Get("group.0.1")->shape(), Dims{2});
    EXPECT_TRUE(Fails(file.Get("missing"), "NOT_FOUND"));
    const std::vector<NamedTensor> loaded = Load(path_).value();
    ASSERT_EQ(loaded.size(), samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      EXPECT_EQ(loaded[i].name, samples[i].name);
      EXPECT_EQ(StreamOf(loaded[i].tensor), StreamOf(samples[i].tensor));
    }
  }
}

TEST_F(HurrayFile, TensorsOutliveTheFileAndNeverChangeIt) {
  const std::string bytes = Saved({{"a", Counting({3})}});
  const Tensor first = Load(path_)->at(0).tensor;
  const Tensor second = Load(path_)->at(0).tensor;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.data()) % 4096, 0);
  EXPECT_EQ(first.Clear(), absl::OkStatus());
  ExpectOnly(bytes);
  Saved({{"a", first}});
  EXPECT_EQ(ValuesOf(second), (Reals{0, 1, 2}));
  EXPECT_EQ(ValuesOf(Load(path_)->at(0).tensor), (Reals{0, 0, 0}));
}

TEST_F(HurrayFile, DataIsCheckedWhenItIsAskedFor) {
  const auto file = Parse(Patched(Saved({{"a", Sample("csr")}}), 8192, 9));
  const char* words = "tensor \"a\": col_indices[0] at offset 8192";
  EXPECT_TRUE(Fails(file.value().Get("a"), words));
  EXPECT_TRUE(Fails(file.value().Verify(), words));
}

TEST_F(HurrayFile, NoCutAndNoFlipOfTheIndexGoesUnnoticed) {
  const std::string bytes = Saved({{"a", Counting({3})}});
  for (size_t size = 0; size < bytes.size(); ++size) {
    ASSERT_TRUE(Fails(Parse(bytes.substr(0, size)), " at offset ")) << size;
  }
  for (size_t bit = 8 * 8192; bit < 8 * bytes.size(); ++bit) {
    const uint8_t flipped = bytes[bit / 8] ^ 1 << bit % 8;
    ASSERT_TRUE(Fails(Parse(Patched(bytes, bit / 8, flipped)), " at offset "))
        << bit;
  }
}

TEST_F(HurrayFile, ErrorsNameTheFieldAndItsOffset) {
  // Descriptors at 64 and 8192, metadata at 16384, index at 16416, and the
  // trailer at 16494. The checksum is off, so that it hides nothing.
  std::string bytes = Saved({{"b", Counting({3})}, {"a", Counting({3})}},
                            {{"k", MetadataArray{MetadataType::kBool, {true}}},
                             {"s", MetadataItem("text")}});
  ASSERT_EQ(bytes.size(), 16534);
  bytes = Patched(Patched(bytes, 12, 1), 16522, 0, 4);
  ASSERT_EQ(Parse(bytes).status(), absl::OkStatus());
  struct Case {
    size_t offset;
    uint64_t value;
    size_t width;
    std::string field;
  };
  const Case cases[] = {{8, 2, 1, "container_version_major"},
                        {12, 9, 4, "file_flags"},
                        {16, 2048, 4, "data_buffer_alignment"},
                        {16, 1 << 22, 4, "data_buffer_alignment"},
                        {20, 68, 8, "first_descriptor_offset"},
                        {36, 1, 1, "reserved"},
                        {4095, 1, 1, "padding"},
                        {8206, 0, 1, "tensor \"a\": type_tag"},
                        {16384, UINT32_MAX, 4, "kv_count"},
                        {16391, 8, 1, "kv[0].value_tag"},
                        {16392, 7, 1, "kv[0].element_tag"},
                        {16393, UINT32_MAX, 4, "kv[0].element_count"},
                        {16397, 2, 1, "kv[0].value"},
                        {16400, 0x80, 1, "kv[1].key"},
                        {16406, 0x80C0, 2, "kv[1].value"},
                        {16406, 0x80A0ED, 3, "kv[1].value"},
                        {16416, UINT64_MAX, 8, "index_entry_count"},
                        {16447, 5, 8, "index[0].data_length"},
                        {16439, 4160, 8, "index[0].data_offset"},
                        {16455, 1, 4, "index[0].flags"},
                        {16461, 'b', 1, "index[1].name"},
                        {16462, 4096, 8, "index[1].descriptor_offset"},
                        {16474, 4096, 8, "index[1].data_offset"},
                        {16474, -4096ULL, 8, "index[1].data_offset"},
                        {16502, UINT64_MAX, 8, "index_length"},
                        {16510, 0, 8, "kv_offset"},
                        {16518, 40, 4, "kv_length"},
                        {16530, 0, 1, "trailer_magic"}};
  for (const auto& [offset, value, width, field] : cases) {
    EXPECT_TRUE(Fails(Parse(Patched(bytes, offset, value, width)),
                      field + " at offset " + std::to_string(offset)));
  }
  EXPECT_TRUE(Fails(Parse(Patched(bytes, 12, 3)), "sorted index"));
  EXPECT_TRUE(Parse(Patched(Patched(bytes, 9, 1), 36, 1)).ok());
}

TEST_F(HurrayFile, RefusedInputLeavesTheOldFile) {
  const Tensor t = Counting({3});
  const std::string old = Saved({{"old", t}});
  EXPECT_TRUE(Fails(Save(path_, {{"a", t}, {"a", t}}), "appears twice"));
  EXPECT_TRUE(
      Fails(Save(path_, {{"a.0", t}, {"a", Sample("group")}}), "\"a.0\""));
  EXPECT_TRUE(Fails(Save(path_, {{"", t}}), "UTF-8"));
  EXPECT_TRUE(Fails(Save(path_, {{std::string(65536, 'x'), t}}), "65535"));
  EXPECT_TRUE(Fails(Save(path_, {}, {{"k", MetadataItem("\xFF")}}), "UTF-8"));
  EXPECT_TRUE(
      Fails(Save(path_, {}, {{"k", MetadataArray{MetadataType::kBool, {1.5}}}}),
            "cannot hold"));
  EXPECT_TRUE(
      Fails(Save(path_, {}, {}, {.data_alignment = 64}), "data_alignment"));
  EXPECT_TRUE(Fails(Save(path_ + '\0', {}), "zero byte"));
  EXPECT_TRUE(Fails(Save(folder_, {}), "not a regular file"));
  EXPECT_TRUE(Fails(Save(folder_ + "/no/t.hrry", {}), "NOT_FOUND"));
  EXPECT_TRUE(Fails(Load(folder_), "not a regular file"));
  ExpectOnly(old);
}

TEST_F(HurrayFile, AFailedWriteOrAKilledWriterLeavesTheOldFile) {
  const std::string old = Saved({{"old", Counting({3})}});
  const Tensor large = Counting({100000});
  const auto hit_limit = [&] {
    const rlimit limit{65536, 65536};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    std::_Exit(Fails(Save(path_, {{"a", large}}), "cannot write") ? 0 : 1);
  };
  EXPECT_EXIT(hit_limit(), testing::ExitedWithCode(0), "");
  ExpectOnly(old);
  const auto die = [&] {
    FileWriter writer = FileWriter::Create(path_).value();
    if (writer.Add("a", large).ok()) std::raise(SIGKILL);
  };
  EXPECT_EXIT(die(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_TRUE(ReadBytes(path_) == old);
}

TEST_F(HurrayFile, ASaveFollowsLinksAndKeepsPermissions) {
  Saved({});
  ASSERT_EQ(chmod(path_.c_str(), 0620), 0);
  const std::string link = folder_ + "/link";
  fs::create_symlink("t.hrry", link);
  FileWriter writer = FileWriter::Create(link).value();
  EXPECT_EQ(writer.Add("sum", Sample("overlay"), {"base", "fix"}),
            absl::OkStatus());
  EXPECT_EQ(writer.Commit(), absl::OkStatus());
  EXPECT_TRUE(Fails(writer.Commit(), "already committed"));
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms{0620});
  EXPECT_EQ(ValuesOf(File::Open(path_)->Get("fix")), (Reals{0, 1}));
}

}  // namespace
}  // namespace hurray
