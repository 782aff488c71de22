// The C interface, used rightly and wrongly. `./dev sanitize address` runs it
// too.
#include "kvferry/c.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace {

using testing::HasSubstr;

class CInterface : public testing::Test {
 protected:
  void SetUp() override {
    std::iota(from_.begin(), from_.end(), 0.0F);
    const kvferry_setting setting = {"transports", "tcp, grpc"};
    ASSERT_EQ(kvferry_agent_create(&setting, 1, &agent_, &error_), KVFERRY_OK);
    ASSERT_EQ(kvferry_pool_register(agent_, &described_, &source_, &error_),
              KVFERRY_OK);
    layer_.data = to_.data();
    ASSERT_EQ(
        kvferry_pool_register(agent_, &described_, &destination_, &error_),
        KVFERRY_OK);
  }

  void TearDown() override {
    kvferry_pool_close(source_, nullptr);
    kvferry_pool_close(destination_, nullptr);
    kvferry_agent_close(agent_, nullptr);
  }

  void ExpectRefused(int code, const std::string& words,
                     int wanted = KVFERRY_INVALID_ARGUMENT) {
    EXPECT_EQ(code, wanted) << words;
    EXPECT_EQ(error_.code, code);
    EXPECT_THAT(error_.message, HasSubstr(words));
  }

  kvferry_transfer Pull(kvferry_offer offer, const char* tag = nullptr) {
    kvferry_text ticket = {};
    EXPECT_EQ(kvferry_offer_ticket(offer, &ticket, &error_), KVFERRY_OK);
    const char* text = ticket.text;
    const int64_t pages[] = {0, 1};
    const kvferry_pull_options options = {.size = sizeof options,
                                          .tickets = &text,
                                          .ticket_count = 1,
                                          .pages = pages,
                                          .page_count = 2,
                                          .tag = tag,
                                          .label = "request-44"};
    kvferry_transfer transfer = {};
    EXPECT_EQ(kvferry_pool_pull(destination_, &options, &transfer, &error_),
              KVFERRY_OK);
    return transfer;
  }

  std::vector<float> from_ = std::vector<float>(64);
  std::vector<float> to_ = std::vector<float>(64);
  std::array<int64_t, 4> shape_ = {2, 4, 2, 4};
  std::array<int64_t, 2> pages_ = {1, 0};
  DLTensor layer_ = {.data = from_.data(),
                     .device = {kDLCPU, 0},
                     .ndim = 4,
                     .dtype = {kDLFloat, 32, 1},
                     .shape = shape_.data()};
  kvferry_part part_ = {
      .size = sizeof part_, .name = "key", .layers = &layer_, .layer_count = 1};
  kvferry_pool_options described_ = {.size = sizeof described_,
                                     .model = "m",
                                     .parts = &part_,
                                     .part_count = 1};
  kvferry_offer_options request_ = {.size = sizeof request_,
                                    .pages = pages_.data(),
                                    .page_count = 2,
                                    .tokens = 8};
  kvferry_error error_ = {};
  kvferry_agent agent_ = {};
  kvferry_pool source_ = {};
  kvferry_pool destination_ = {};
  kvferry_offer offer_ = {};
};

TEST_F(CInterface, AGrowingOfferEndsOnThePolledDescriptor) {
  pollfd finished = {.events = POLLIN};
  ASSERT_EQ(kvferry_agent_finished_fd(agent_, &finished.fd, &error_),
            KVFERRY_OK);
  const int64_t none = 0;
  request_.ready_tokens = &none;
  ASSERT_EQ(kvferry_pool_offer(source_, &request_, &offer_, &error_),
            KVFERRY_OK);
  const kvferry_transfer transfer = Pull(offer_);
  EXPECT_EQ(kvferry_transfer_wait(transfer, 0.01, nullptr, &error_),
            KVFERRY_PENDING);
  EXPECT_EQ(poll(&finished, 1, 0), 0);

  ASSERT_EQ(kvferry_offer_extend(offer_, pages_.data(), 2, 8, nullptr, &error_),
            KVFERRY_OK);
  std::vector<uint64_t> ids;
  const auto note = [](void* list, uint64_t id) {
    static_cast<std::vector<uint64_t>*>(list)->push_back(id);
  };
  while (ids.size() < 2) {
    ASSERT_EQ(poll(&finished, 1, 30000), 1);
    ASSERT_EQ(kvferry_agent_finished(agent_, note, &ids, &error_), KVFERRY_OK);
  }
  EXPECT_THAT(ids, testing::UnorderedElementsAre(offer_.id, transfer.id));
  EXPECT_EQ(poll(&finished, 1, 0), 0);

  kvferry_report report = {.size = sizeof report};
  ASSERT_EQ(kvferry_transfer_wait(transfer, 0, &report, &error_), KVFERRY_OK);
  EXPECT_STREQ(report.transport, "tcp");
  EXPECT_EQ(report.bytes, 256);
  for (size_t i = 0; i < to_.size(); ++i) EXPECT_EQ(to_[i], (i + 32) % 64);
  int32_t delivered = 0;
  EXPECT_EQ(kvferry_offer_progress(offer_, nullptr, &delivered, &error_),
            KVFERRY_OK);
  EXPECT_EQ(delivered, 1);
}

TEST_F(CInterface, AFailedPullHasItsCodeAndItsLabel) {
  ASSERT_EQ(kvferry_pool_offer(source_, &request_, &offer_, &error_),
            KVFERRY_OK);
  ExpectRefused(
      kvferry_transfer_wait(Pull(offer_, "another"), -1, nullptr, &error_),
      "request-44", KVFERRY_FAILED_PRECONDITION);
}

TEST_F(CInterface, NullPointersAreRefused) {
  kvferry_pool pool = {};
  kvferry_transfer transfer = {};
  ExpectRefused(kvferry_agent_create(nullptr, 0, nullptr, &error_),
                "agent is null");
  ExpectRefused(kvferry_agent_create(nullptr, 1, &agent_, &error_),
                "settings is null");
  ExpectRefused(kvferry_agent_address(agent_, nullptr, &error_),
                "address is null");
  ExpectRefused(kvferry_agent_renew(agent_, nullptr, 1, &error_),
                "tickets is null");
  ExpectRefused(kvferry_agent_finished(agent_, nullptr, nullptr, &error_),
                "each is null");
  ExpectRefused(kvferry_agent_finished_fd(agent_, nullptr, &error_),
                "fd is null");
  ExpectRefused(kvferry_allocate(1, nullptr, &error_), "memory is null");
  ExpectRefused(kvferry_ticket(nullptr, nullptr, nullptr, &error_), "issuer");
  ExpectRefused(kvferry_pool_register(agent_, nullptr, &pool, &error_),
                "options is null");
  ExpectRefused(kvferry_pool_register(agent_, &described_, nullptr, &error_),
                "pool is null");
  ExpectRefused(kvferry_pool_offer(source_, &request_, nullptr, &error_),
                "offer is null");
  ExpectRefused(kvferry_pool_pull(source_, nullptr, &transfer, &error_),
                "options is null");
  request_.pages = nullptr;
  ExpectRefused(kvferry_pool_offer(source_, &request_, &offer_, &error_),
                "pages is null");
  layer_.shape = nullptr;
  ExpectRefused(kvferry_pool_register(agent_, &described_, &pool, &error_),
                "parts[0]: layers[0]: shape is null");
  part_.layers = nullptr;
  ExpectRefused(kvferry_pool_register(agent_, &described_, &pool, &error_),
                "layers is null");
  EXPECT_EQ(kvferry_pool_register(agent_, nullptr, nullptr, nullptr),
            KVFERRY_INVALID_ARGUMENT);
}

TEST_F(CInterface,
       AShortStructIsRefusedAndALongerOneTakenIfItAsksForNothingNew) {
  // On the heap and no longer than it says, so that a sanitizer sees any read
  // past it.
  const auto only_size = std::make_unique<size_t>(sizeof(size_t));
  ExpectRefused(
      kvferry_pool_offer(
          source_, reinterpret_cast<kvferry_offer_options*>(only_size.get()),
          &offer_, &error_),
      "options.size is 8");
  described_.parts = reinterpret_cast<kvferry_part*>(only_size.get());
  kvferry_pool pool = {};
  ExpectRefused(kvferry_pool_register(agent_, &described_, &pool, &error_),
                "parts[0].size is 8");

  struct {
    kvferry_offer_options known;
    int64_t added;
  } later = {request_, 0};
  later.known.size = sizeof later;
  EXPECT_EQ(kvferry_pool_offer(source_, &later.known, &offer_, &error_),
            KVFERRY_OK);
  later.added = 1;
  ExpectRefused(kvferry_pool_offer(source_, &later.known, &offer_, &error_),
                "upgrade", KVFERRY_UNIMPLEMENTED);
}

TEST_F(CInterface, ClosedHandlesAreRefused) {
  const int32_t none = 0;
  request_.ready_layers = &none;
  ASSERT_EQ(kvferry_pool_offer(source_, &request_, &offer_, &error_),
            KVFERRY_OK);
  const kvferry_transfer transfer = Pull(offer_);
  EXPECT_EQ(kvferry_transfer_close(transfer, &error_), KVFERRY_OK);
  ExpectRefused(kvferry_transfer_wait(transfer, 0, nullptr, &error_),
                "transfer is closed");
  ExpectRefused(kvferry_transfer_cancel({offer_.id}, &error_),
                "transfer is closed");
  EXPECT_EQ(kvferry_offer_close(offer_, &error_), KVFERRY_OK);
  ExpectRefused(kvferry_offer_close(offer_, &error_), "offer is closed");
  EXPECT_EQ(kvferry_pool_close(source_, &error_), KVFERRY_OK);
  ExpectRefused(kvferry_pool_offer(source_, &request_, &offer_, &error_),
                "pool is closed");
  EXPECT_EQ(kvferry_agent_close(agent_, &error_), KVFERRY_OK);
  ExpectRefused(kvferry_agent_drain(agent_, 0, &error_), "agent is closed");
  ExpectRefused(kvferry_pool_offer(destination_, &request_, &offer_, &error_),
                "closed", KVFERRY_FAILED_PRECONDITION);
  void* memory = nullptr;
  ASSERT_EQ(kvferry_allocate(4096, &memory, &error_), KVFERRY_OK);
  EXPECT_EQ(kvferry_free(memory, &error_), KVFERRY_OK);
  ExpectRefused(kvferry_free(memory, &error_), "memory is closed");
}

TEST_F(CInterface, ABadSettingIsNamed) {
  kvferry_agent agent = {};
  const kvferry_setting unknown = {"lisen", "127.0.0.1:0"};
  ExpectRefused(kvferry_agent_create(&unknown, 1, &agent, &error_), "lisen");
  const kvferry_setting wrong = {"copy_threads", "many"};
  ExpectRefused(kvferry_agent_create(&wrong, 1, &agent, &error_),
                "copy_threads");
}

}  // namespace
