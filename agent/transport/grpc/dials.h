// Dials that are given up before they have connected.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_DIALS_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_DIALS_H_

#include <grpcpp/channel.h>

#include <memory>

namespace kvferry::transport {

// gRPC 1.51 never closes the socket of a channel that is dropped during a
// handshake that then succeeds (grpc/grpc#32071), and has no way to stop one.
// So when the last copy of the result goes, a channel that is still connecting
// is kept until it no longer is: for 20 s at most, even past its agent's end.
std::shared_ptr<grpc::Channel> KeptWhileItConnects(
    std::shared_ptr<grpc::Channel> channel);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_DIALS_H_
