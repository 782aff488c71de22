// UCX finds a peer's queue by a descriptor's number, which the peer may by then
// have given to one of its own files.
#include <sys/mman.h>
#include <unistd.h>

#include "agent/base/latch.h"
#include "agent/transport/ucx/attach_guard.h"
#include "agent/transport/ucx/ucx.h"
#include "gtest/gtest.h"
#include "tests/agent/rig.h"

namespace kvferry::transport {
namespace {

class Deaf final : public Link::Receiver {
  void OnFrame(std::string_view /*frame*/) override {}
  void OnChunk(std::span<const std::byte> /*chunk*/) override {}
  void OnBroken(const absl::Status& /*why*/) override {}
  void OnWritable() override {}
};

class ShmLink : public testing::TestWithParam<size_t> {
 protected:
  void OnLoop(const std::function<void(Ucx&)>& test) {
    const auto loop = *Loop::Create("test");
    loop->Post([&] {
      Ucx ucx(*loop, counters_);
      test(ucx);
    });
    loop->Stop();
  }

  std::shared_ptr<UcxLink> Open(Ucx& ucx) {
    std::shared_ptr<UcxLink> link;
    ucx.Open(Transport::kShm, receiver_, Side::kPuller, {},
             [&](auto opened) { link = *std::move(opened); });
    return link;
  }

  static absl::Status Join(UcxLink& link, const Endpoint& remote) {
    absl::Status joined;
    link.Join(remote, [&](const absl::Status& status) { joined = status; });
    return joined;
  }

  // They take every number that a link has just given up.
  void OpenFiles() {
    for (int i = 0; i < 32; ++i) {
      files_.emplace_back(memfd_create("engine", MFD_CLOEXEC));
      ASSERT_EQ(ftruncate(files_.back().fd(), GetParam()), 0);
    }
  }

  void ExpectFilesUntouched() const {
    std::string bytes(GetParam(), 1);
    for (const File& file : files_) {
      ASSERT_EQ(pread(file.fd(), bytes.data(), bytes.size(), 0), bytes.size());
      EXPECT_EQ(bytes.find_first_not_of('\0'), std::string::npos);
    }
  }

  telemetry::Counters counters_;

 private:
  const std::shared_ptr<Link::Receiver> receiver_ = std::make_shared<Deaf>();
  std::vector<File> files_;
};

TEST_P(ShmLink, TheEndpointOfAClosedLinkIsRefused) {
  OnLoop([&](Ucx& ucx) {
    const auto link = Open(ucx);
    const Endpoint stale = Open(ucx)->local();
    OpenFiles();
    EXPECT_TRUE(absl::IsUnavailable(Join(*link, stale)));
    link->SendFrame("ping");
  });
  ExpectFilesUntouched();
}

TEST_P(ShmLink, NeitherEndConnectsToAPeerThatHasNoGuard) {
  OnLoop([&](Ucx& ucx) {
    const auto link = Open(ucx);
    const auto peer = Open(ucx);
    Endpoint unguarded = peer->local();
    unguarded.guard.reset();
    EXPECT_TRUE(absl::IsFailedPrecondition(Join(*link, unguarded)));
    // 0.1.0 refuses any size but its own.
    EXPECT_NE(link->local().segment_bytes, 63 << 10);
  });
}

TEST_P(ShmLink, APeerThatClosesBeforeTheFirstMessageKeepsItsFiles) {
  OnLoop([&](Ucx& ucx) {
    const auto link = Open(ucx);
    EXPECT_TRUE(Join(*link, Open(ucx)->local()).ok());
    OpenFiles();
    link->SendFrame("ping");
  });
  ExpectFilesUntouched();
}

TEST_P(ShmLink, ALinkThatAPeerIsStuckMappingKeepsItsDescriptors) {
  std::weak_ptr<UcxContext> context;
  OnLoop([&](Ucx& ucx) {
    const auto link = Open(ucx);
    auto closing = Open(ucx);
    context = closing->context();
    Endpoint endpoint = closing->local();
    // Another guard stands in, as if the peer were past its check.
    const auto held =
        AttachGuard::Hold(*std::exchange(endpoint.guard, link->local().guard));
    EXPECT_TRUE(held.ok());
    closing.reset();
    OpenFiles();
    EXPECT_TRUE(Join(*link, endpoint).ok());
  });
  EXPECT_TRUE(test::Eventually([&] { return context.expired(); }));
  ExpectFilesUntouched();
}

TEST_P(ShmLink, ALinkIsFreedOnceItsStuckPeerGoesOnEvenAfterItsAgent) {
  absl::StatusOr<File> held;
  std::weak_ptr<UcxContext> context;
  OnLoop([&](Ucx& ucx) {
    const auto link = Open(ucx);
    const auto peer = Open(ucx);
    context = link->context();
    held = AttachGuard::Hold(*link->local().guard);
    EXPECT_TRUE(Join(*link, peer->local()).ok());
    // The peer reads none, so the last ones wait in the link.
    for (int sent = 0; sent < 100 && link->Writable(); ++sent)
      link->SendChunk(1, [](std::byte* chunk) { *chunk = {}; });
    EXPECT_FALSE(link->Writable());
  });
  ASSERT_TRUE(held.ok());
  EXPECT_FALSE(context.expired());
  EXPECT_EQ(counters_.Snapshot()["staging_bytes"], 0);
  held = File();
  EXPECT_TRUE(test::Eventually([&] { return context.expired(); }));
}

TEST_P(ShmLink, AClosedPeersFirstMessageOpensNothing) {
  const auto loop = *Loop::Create("test");
  Ucx ucx(*loop, counters_);
  std::shared_ptr<UcxLink> link;
  loop->Post([&] {
    link = Open(ucx);
    EXPECT_TRUE(Join(*Open(ucx), link->local()).ok());
    OpenFiles();
    // The loop polls between two rounds of tasks.
    loop->Post([&] { link.reset(); });
  });
  Latch<bool> ran;
  loop->Post([&] { loop->Post([&] { ran.Set(true); }); });
  ran.WaitFor(kForever);
  loop->Stop();
  ExpectFilesUntouched();
}

// Mapping an empty file kills the process, and a large one takes the message.
INSTANTIATE_TEST_SUITE_P(FileBytes, ShmLink, testing::Values(0, 4 << 20));

}  // namespace
}  // namespace kvferry::transport
