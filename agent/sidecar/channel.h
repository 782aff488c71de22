// Messages and open files, in order, between an engine and its sidecar.
#ifndef KVFERRY_AGENT_SIDECAR_CHANNEL_H_
#define KVFERRY_AGENT_SIDECAR_CHANNEL_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "agent/base/clock.h"
#include "agent/base/file.h"
#include "google/protobuf/message_lite.h"

namespace kvferry::sidecar {

using Files = std::vector<File>;

// Send, backlog and Interrupt are thread-safe, and never block. The rest is for
// one thread, which also writes what the socket had no room for.
class Channel {
 public:
  explicit Channel(File socket);
  // Ends the connection, even if a forked child has a copy of it.
  ~Channel();

  void Send(const google::protobuf::MessageLite& message, Files files = {});

  // Bytes that wait for the peer to read.
  size_t backlog() const { return backlog_; }

  // Makes Receive and AwaitDeath give up, now and from now on.
  void Interrupt();

  // Blocks. False once the peer has hung up, died or sent nonsense. There are
  // fewer files than were sent where this process has no room for them.
  bool Receive(google::protobuf::MessageLite& message, Files& files);

  // False if `timeout` passes with something left that the peer may yet read.
  bool Flush(Duration timeout);

  // Takes the peer's pidfd, if `files` has one. A socket alone can outlive its
  // process in a forked child, and closes before the process's devices stop.
  void WatchProcess(Files files);
  void AwaitDeath();

 private:
  struct Outgoing {
    std::string bytes;
    Files files;
    size_t sent = 0;
  };

  void WriteLocked();
  // Sleeps until the socket has room for the backlog or has one of `events`.
  // False if the peer's process is gone.
  bool Wait(int16_t events, int milliseconds);
  bool Read();
  bool ReadUntil(size_t bytes);

  const File socket_;
  const File wake_;
  File process_;
  std::atomic<bool> interrupted_ = false;

  std::mutex mutex_;
  std::deque<Outgoing> outbox_;
  std::atomic<size_t> backlog_ = 0;

  std::vector<char> inbox_;
  size_t begin_ = 0;  // The bytes not yet taken.
  size_t end_ = 0;
  std::deque<File> files_;
};

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_CHANNEL_H_
