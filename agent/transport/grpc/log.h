// gRPC logs to stderr, in a format of its own.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_LOG_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_LOG_H_

namespace kvferry::transport {

// From now on gRPC's lines go to our log, its errors as warnings. That holds
// for every user of this copy of gRPC, so it does nothing unless the program
// has said where logs go. grpcio has a copy of its own.
void CaptureGrpcLog();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_LOG_H_
