// UCX logs to stdout and takes signals, which belong to the program.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_LOG_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_LOG_H_

#include <string>

namespace kvferry::transport {

// From now on, what UCX says on this thread and on its own goes to our log at
// the info level. Its failures reach users as our own errors. The engine's use
// of UCX, on other threads, logs as before.
void CaptureUcxLog();

// The first error that UCX has logged on this thread in the last second, once.
std::string TakeUcxError();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_LOG_H_
