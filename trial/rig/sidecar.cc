#include "trial/rig/sidecar.h"

#include <unistd.h>

#include <cstdlib>

#include "agent/base/status.h"
#include "server/sidecar.h"

namespace kvferry::trial {

absl::StatusOr<std::unique_ptr<Sidecar>> Sidecar::Start(const Path& path) {
  // Not under TMPDIR, which may be too long for a socket.
  std::string folder = "/tmp/kvferry-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return Unavailable("cannot make a folder in /tmp for a sidecar's socket: ",
                       LastError());
  }
  std::unique_ptr<Sidecar> sidecar(new Sidecar(folder));
  KVFERRY_ASSIGN_OR_RETURN(auto ends, Socket::Pair());
  KVFERRY_ASSIGN_OR_RETURN(
      sidecar->child_,
      Child::Start({"--serve", sidecar->socket(), "--transport", path.transport,
                    "--copy-threads", Cat(path.copy_threads)},
                   ends.second));
  sidecar->lifeline_ = std::move(ends.first);
  return sidecar;
}

absl::Status Sidecar::Serve(const std::string& socket, const Path& path) {
  const Socket lifeline = Child::Attach();
  return server::Serve({.agent = OptionsFor({}, path), .socket = socket},
                       lifeline.fd());
}

void Sidecar::RemoveSocket() const {
  unlink(socket().c_str());
  rmdir(folder_.c_str());
}

}  // namespace kvferry::trial
