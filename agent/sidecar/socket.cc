#include "agent/sidecar/socket.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <cerrno>
#include <filesystem>

#include <pwd.h>
#include <array>
#include "absl/strings/numbers.h"
#include "agent/base/address.h"
#include "agent/base/status.h"

namespace kvferry::sidecar {
namespace {

// Makes a socket, and calls connect or bind on it.
template <typename Call>
File SocketAt(const std::string& path, Call call) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  File file(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (file.open() &&
      call(file.fd(), reinterpret_cast<const sockaddr*>(&address),
           sizeof address) == 0) {
    return file;
  }
  const int error = errno;
  file = File();
  errno = error;
  return File();
}

absl::Status RemoveIfStale(const std::string& path) {
  struct stat status;
  if (lstat(path.c_str(), &status) != 0) return absl::OkStatus();
  if (!S_ISSOCK(status.st_mode)) {
    return Invalid(Printable(path),
                   " exists and is not a socket; choose another path");
  }
  if (SocketAt(path, connect).open() || errno != ECONNREFUSED) {
    return absl::AlreadyExistsError(Cat("another program listens on ",
                                        Printable(path),
                                        "; stop it, or choose another path"));
  }
  unlink(path.c_str());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<File> Dial(const std::string& path) {
  KVFERRY_RETURN_IF_ERROR(CheckSocketPath(path));
  File file = SocketAt(path, connect);
  if (file.open()) return file;
  const int error = errno;
  const std::string why = Cat(Printable(path), ": ", LastError());
  if (error == EACCES || error == EPERM) {
    return absl::PermissionDeniedError(
        Cat("cannot attach to ", why,
            "; run as the sidecar's user, or in its group with a socket_mode "
            "of 0660"));
  }
  return Unavailable("no sidecar listens on ", why,
                     "; start one with `kvferry serve --socket PATH`");
}

ucred PeerOf(const File& socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

absl::Status CheckListener(const File& socket, const std::string& path,
                           std::optional<uid_t> trusted) {
  const ucred peer = PeerOf(socket);
  if (peer.uid == geteuid() || peer.uid == 0 || peer.uid == trusted) return {};
  return absl::PermissionDeniedError(
      Cat("the program at ", Printable(path), " runs as user ", peer.uid,
          ", who would get this engine's caches; if that is your sidecar, set "
          "sidecar_user or KVFERRY_SIDECAR_USER to ",
          peer.uid));
}

absl::StatusOr<std::optional<uid_t>> FindUser(const std::string& user) {
  if (user.empty()) return std::nullopt;
  if (uid_t number = 0; absl::SimpleAtoi(user, &number)) return number;
  passwd entry;
  passwd* found = nullptr;
  std::array<char, 16384> text;
  getpwnam_r(user.c_str(), &entry, text.data(), text.size(), &found);
  if (found != nullptr) return found->pw_uid;
  return Invalid("sidecar_user is \"", Printable(user.substr(0, 64)),
                 "\", but there is no such user here; give its number");
}

absl::StatusOr<File> Listen(const std::string& path, mode_t mode) {
  KVFERRY_RETURN_IF_ERROR(CheckSocketPath(path));
  std::error_code ignored;  // Binding says what is wrong.
  const auto folder = std::filesystem::absolute(path, ignored).parent_path();
  std::filesystem::create_directories(folder, ignored);
  // Two sidecars that start at once must not both find the path free.
  const File lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 0; tries < 100 && flock(lock.fd(), LOCK_EX | LOCK_NB) != 0 &&
                      errno == EWOULDBLOCK;
       ++tries) {
    usleep(10000);
  }
  KVFERRY_RETURN_IF_ERROR(RemoveIfStale(path));
  const mode_t before = umask(~mode & 0777);
  File file = SocketAt(path, bind);
  umask(before);
  if (!file.open() || listen(file.fd(), SOMAXCONN) != 0) {
    return Invalid("cannot listen on ", Printable(path), ": ", LastError(),
                   "; choose a folder that this user can write to");
  }
  return file;
}

File ThisProcess() { return File(syscall(SYS_pidfd_open, getpid(), 0)); }

}  // namespace kvferry::sidecar
