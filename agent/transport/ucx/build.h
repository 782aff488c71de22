// The UCX that this process has loaded.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_BUILD_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_BUILD_H_

#include <set>
#include <string>

namespace kvferry::transport {

std::string UcxVersion();

// Its library's path.
std::string UcxLibrary();

// The transport modules installed with it, such as "ib" and "cuda". Shared
// memory and TCP are built in. It reads a folder, and loads nothing.
std::set<std::string> UcxModules();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_BUILD_H_
