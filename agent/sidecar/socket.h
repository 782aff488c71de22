// The Unix socket through which engines reach a sidecar.
#ifndef KVFERRY_AGENT_SIDECAR_SOCKET_H_
#define KVFERRY_AGENT_SIDECAR_SOCKET_H_

#include <sys/socket.h>
#include <sys/types.h>

#include <string>

#include <optional>
#include "absl/status/statusor.h"
#include "agent/base/file.h"

namespace kvferry::sidecar {

// Does not block. kUnavailable: nothing listens there yet.
absl::StatusOr<File> Dial(const std::string& path);

// The process at the other end, as it was when it connected.
ucred PeerOf(const File& socket);

// Refuses a listener of any user but this process's, root, and `trusted`.
absl::Status CheckListener(const File& socket, const std::string& path,
                           std::optional<uid_t> trusted);

// By name or number. Nothing for an empty one.
absl::StatusOr<std::optional<uid_t>> FindUser(const std::string& user);

// Takes the place of a socket that nothing listens on, and of no other file.
// It sets the umask for a moment, so call it before other threads make files.
absl::StatusOr<File> Listen(const std::string& path, mode_t mode);

// Becomes readable once this process is wholly gone, for a process of any
// namespace that is passed it. Not open where the kernel has no pidfds.
File ThisProcess();

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_SOCKET_H_
