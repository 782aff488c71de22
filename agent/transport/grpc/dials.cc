#include "agent/transport/grpc/dials.h"

#include <utility>

#include "agent/base/keep.h"

namespace kvferry::transport {

std::shared_ptr<grpc::Channel> KeptWhileItConnects(
    std::shared_ptr<grpc::Channel> channel) {
  grpc::Channel* const pointer = channel.get();
  return {pointer, [channel = std::move(channel)](grpc::Channel*) mutable {
            KeepWhile([channel = std::move(channel)] {
              return channel->GetState(/*try_to_connect=*/false) ==
                     GRPC_CHANNEL_CONNECTING;
            });
          }};
}

}  // namespace kvferry::transport
