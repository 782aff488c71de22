// The conformance vectors. The tests of `kvferry inspect` compare each field of
// their descriptors with the manifests.
#include <unistd.h>

#include "nlohmann/json.hpp"
#include "tests/libhurray/testing.h"

namespace hurray {
namespace {

using Json = nlohmann::json;

class HurrayVectors : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    folder_ =
        std::string(KVFERRY_SOURCE_DIR "/../shared/hurray/") + GetParam() + "/";
    if (access(folder_.c_str(), R_OK) != 0) GTEST_SKIP() << "no " << folder_;
    manifest_ = Json::parse(ReadBytes(folder_ + "manifest.json"));
    ASSERT_FALSE(manifest_.at("descriptors").empty());
  }

  std::string Path(const Json& entry) const {
    return folder_ + entry.at("file").get<std::string>();
  }

  std::string folder_;
  Json manifest_;
};

// Whether the vector is valid and was read.
bool ExpectVerdict(const Json& entry, const absl::Status& status) {
  if (entry.value("valid", true)) {
    EXPECT_EQ(status, absl::OkStatus());
    return status.ok();
  }
  EXPECT_TRUE(Fails(status, " at offset "));
  return false;
}

void ExpectTensors(const Json& expected, absl::Span<const Record> records) {
  ASSERT_EQ(records.size(), expected.size());
  for (size_t i = 0; i < records.size(); ++i) {
    SCOPED_TRACE(i);
    const auto& [placement, tensor] = records[i];
    const Json& want = expected[i];
    EXPECT_EQ(placement.name,
              want["name"].is_null() ? "" : want["name"].get<std::string>());
    EXPECT_TRUE(Json(tensor.shape()) == want["shape"]);
    if (!want.contains("values")) {
      EXPECT_EQ(tensor.nbytes(), want.at("data_bytes").get<uint64_t>());
      continue;
    }
    if (want["values"].is_null()) {
      EXPECT_TRUE(Fails(ToDense(tensor), "a group has no values"));
    } else {
      EXPECT_EQ(ValuesOf(tensor), want["values"].get<Reals>());
    }
    if (want.contains("stored")) {
      EXPECT_EQ(ValuesOf(StoredElements(tensor)), want["stored"].get<Reals>());
    }
    std::vector<uint32_t> sums;
    for (const Buffer& buffer : tensor.buffers()) {
      sums.push_back(ReferenceCrc32c(buffer.chars()));
    }
    EXPECT_TRUE(Json(sums) == want["buffers_crc32c"]);
  }
}

TEST_P(HurrayVectors, Descriptors) {
  for (const Json& entry : manifest_["descriptors"]) {
    SCOPED_TRACE(Path(entry));
    const std::string bytes = ReadBytes(Path(entry));
    const auto descriptor = Decode(bytes);
    if (ExpectVerdict(entry, descriptor.status()) &&
        entry.value("written_by", "") != "reference+patch") {
      EXPECT_EQ(Encode(*descriptor).value(), bytes);
    }
  }
}

TEST_P(HurrayVectors, StreamsAndFiles) {
  for (const Json& entry : manifest_["streams"]) {
    SCOPED_TRACE(Path(entry));
    const std::string bytes = ReadBytes(Path(entry));
    const auto records = ReadStream(bytes);
    if (!ExpectVerdict(entry, records.status())) continue;
    ExpectTensors(entry["tensors"], *records);
    std::string again;
    for (const auto& [placement, tensor] : *records) {
      if (placement.depth == 0) again += StreamOf(tensor);
    }
    EXPECT_EQ(again, bytes);
  }
  for (const Json& entry : manifest_["files"]) {
    SCOPED_TRACE(Path(entry));
    const auto file = File::Open(Path(entry));
    if (!ExpectVerdict(entry, file.ok() ? file->Verify() : file.status()))
      continue;
    ExpectTensors(entry["tensors"], file->records());
    EXPECT_EQ(file->metadata().size(), entry["kv"].size());
  }
}

INSTANTIATE_TEST_SUITE_P(Shared, HurrayVectors,
                         testing::Values("vectors", "vectors/compat",
                                         "upstream"));

}  // namespace
}  // namespace hurray
