#include "agent/api/fork_guard.h"

#include <pthread.h>

#include <atomic>

#include "agent/base/status.h"
#include "agent/transport/grpc/control_plane.h"

namespace kvferry::api {
namespace {

std::atomic<int> forks = 0;
std::atomic<bool> grpc_was_running = false;
std::atomic<bool> grpc_is_broken = false;

int Generation() {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { grpc_was_running = grpc_is_broken || transport::GrpcIsRunning(); },
      nullptr,
      [] {
        ++forks;
        grpc_is_broken = grpc_was_running.load();
      });
  return forks.load(std::memory_order_relaxed);
}

}  // namespace

ForkGuard::ForkGuard() : generation_(Generation()) {}

bool ForkGuard::forked() const { return generation_ != Generation(); }

absl::Status ForkGuard::Check() const {
  if (!forked()) return absl::OkStatus();
  return Refused("this agent belongs to the process before the fork; start ",
                 "workers with spawn, and make an agent in each");
}

absl::Status CheckAgentCanStart() {
  if (!grpc_is_broken) return absl::OkStatus();
  return Refused(
      "this process was forked from one with a running agent, whose ",
      "gRPC does not survive a fork; start workers with spawn, or ",
      "fork before the first agent");
}

}  // namespace kvferry::api
