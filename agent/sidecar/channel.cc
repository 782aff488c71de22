#include "agent/sidecar/channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace kvferry::sidecar {
namespace {

struct Header {
  uint32_t bytes;
  uint32_t files;
};

constexpr size_t kMaxMessageBytes = 128 << 20;
constexpr size_t kMaxFiles = 4096;
constexpr size_t kFilesAtOnce = 250;  // Linux takes 253.
constexpr size_t kInboxBytes = 64 << 10;
// How long a dying process is given where there is no pidfd to say.
constexpr int kUnwatchedDeathMs = 1000;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kFilesAtOnce * sizeof(int))> bytes = {};
};

ssize_t SendWithFiles(int socket, std::string_view bytes, const File* files,
                      size_t count) {
  iovec data = {const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (count > 0) {
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    for (size_t i = 0; i < count; ++i) {
      const int fd = files[i].fd();
      memcpy(CMSG_DATA(rights) + i * sizeof fd, &fd, sizeof fd);
    }
  }
  return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

Channel::Channel(File socket)
    : socket_(std::move(socket)),
      wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      inbox_(kInboxBytes) {
  // Nothing could rouse its thread, so it must not start work.
  if (!wake_.open()) interrupted_ = true;
}

Channel::~Channel() { shutdown(socket_.fd(), SHUT_RDWR); }

void Channel::Send(const google::protobuf::MessageLite& message, Files files) {
  std::string bytes(sizeof(Header), '\0');
  message.AppendToString(&bytes);
  const Header header = {static_cast<uint32_t>(bytes.size() - sizeof header),
                         static_cast<uint32_t>(files.size())};
  memcpy(bytes.data(), &header, sizeof header);
  const std::lock_guard lock(mutex_);
  backlog_ += bytes.size();
  outbox_.push_back({std::move(bytes), std::move(files)});
  if (outbox_.size() > 1) return;
  WriteLocked();
  if (!outbox_.empty()) eventfd_write(wake_.fd(), 1);
}

void Channel::WriteLocked() {
  while (!outbox_.empty()) {
    auto& [bytes, files, sent] = outbox_.front();
    // Each batch of files rides on one of the message's first bytes.
    const size_t count = std::min(files.size(), kFilesAtOnce);
    const ssize_t written = SendWithFiles(
        socket_.fd(),
        std::string_view(bytes).substr(sent, count > 0 ? 1 : bytes.size()),
        files.data(), count);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0 && errno == ETOOMANYREFS) {
      files.clear();  // The peer finds them missing, and says so.
      continue;
    }
    if (written < 0 &&
        (errno == EAGAIN || errno == ENOBUFS || errno == ENOMEM)) {
      return;
    }
    if (written < 0) {
      // The peer, if it lives, sees the end of the stream and winds down.
      shutdown(socket_.fd(), SHUT_WR);
      outbox_.clear();
      backlog_ = 0;
      return;
    }
    files.erase(files.begin(), files.begin() + count);
    sent += written;
    backlog_ -= written;
    if (sent == bytes.size()) outbox_.pop_front();
  }
}

void Channel::Interrupt() {
  interrupted_ = true;
  eventfd_write(wake_.fd(), 1);
}

bool Channel::Wait(int16_t events, int milliseconds) {
  if (backlog_ > 0) events |= POLLOUT;
  std::array<pollfd, 3> polled = {
      {{socket_.fd(), events}, {wake_.fd(), POLLIN}, {process_.fd(), POLLIN}}};
  poll(polled.data(), polled.size(), milliseconds);
  eventfd_t wakes = 0;
  if (polled[1].revents != 0) eventfd_read(wake_.fd(), &wakes);
  if (backlog_ > 0) {
    const std::lock_guard lock(mutex_);
    WriteLocked();
  }
  return polled[2].revents == 0;
}

// False at the end of the stream.
bool Channel::Read() {
  iovec data = {inbox_.data() + end_, inbox_.size() - end_};
  Control control;
  msghdr message = {.msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = &control,
                    .msg_controllen = sizeof control};
  const ssize_t received =
      recvmsg(socket_.fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (received < 0) return errno == EAGAIN || errno == EINTR;
  end_ += received;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      files_.emplace_back(fd);
    }
  }
  return received > 0 && files_.size() <= 2 * kMaxFiles;
}

bool Channel::ReadUntil(size_t bytes) {
  if (end_ - begin_ >= bytes) return true;
  memmove(inbox_.data(), inbox_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  inbox_.resize(std::max(bytes, kInboxBytes));
  while (end_ < bytes) {
    if (interrupted_) return false;
    const bool alive = Wait(POLLIN, -1);
    const size_t before = end_;
    if (!Read() || (!alive && end_ == before)) return false;
  }
  return true;
}

bool Channel::Receive(google::protobuf::MessageLite& message, Files& files) {
  Header header;
  if (!ReadUntil(sizeof header)) return false;
  memcpy(&header, inbox_.data() + begin_, sizeof header);
  begin_ += sizeof header;
  if (header.bytes > kMaxMessageBytes || !ReadUntil(header.bytes)) return false;
  files.clear();
  while (files.size() < header.files && !files_.empty()) {
    files.push_back(std::move(files_.front()));
    files_.pop_front();
  }
  begin_ += header.bytes;
  return message.ParseFromArray(inbox_.data() + begin_ - header.bytes,
                                header.bytes);
}

bool Channel::Flush(Duration timeout) {
  const Time deadline = SteadyClock().Now() + timeout;
  while (backlog_ > 0 && Wait(0, 20)) {
    if (SteadyClock().Now() >= deadline) return backlog_ == 0;
  }
  return true;
}

void Channel::WatchProcess(Files files) {
  if (!files.empty()) process_ = std::move(files[0]);
}

void Channel::AwaitDeath() {
  std::array<pollfd, 2> polled = {
      {{wake_.fd(), POLLIN}, {process_.fd(), POLLIN}}};
  eventfd_t wakes = 0;
  while (!interrupted_ && polled[1].revents == 0) {
    if (poll(polled.data(), polled.size(),
             process_.open() ? -1 : kUnwatchedDeathMs) == 0) {
      return;
    }
    eventfd_read(wake_.fd(), &wakes);
  }
}

}  // namespace kvferry::sidecar
