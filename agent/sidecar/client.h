// An engine's connection to its sidecar, which it makes again when it is lost.
#ifndef KVFERRY_AGENT_SIDECAR_CLIENT_H_
#define KVFERRY_AGENT_SIDECAR_CLIENT_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "agent/sidecar/wire.h"

namespace kvferry::sidecar {

// Thread-safe. Only Start and Close block. Callbacks run on its own thread,
// with no lock held.
class Client {
 public:
  // Hears each event of a call. The last is an answer, or an error that comes
  // only once the sidecar can no longer touch this process's memory.
  using Answer = std::function<void(const absl::Status& status,
                                    const wire::Event& event, Files files)>;

  struct Hooks {
    std::function<void(const wire::Welcome&)> attached;
    std::function<void()> detached;
    // Judges each new connection before anything is sent. It may be empty.
    std::function<absl::Status(const File&)> check;
  };

  Client(std::string path, Hooks hooks)
      : path_(std::move(path)), hooks_(std::move(hooks)) {}
  ~Client() { Close(); }

  // Returns once `attached` has run, or with the reason why it has not.
  absl::Status Start(Duration patience);

  // Gives what is queued a moment to be read. Not on the client's thread.
  void Close();

  // After an error, nothing was sent and `answer` is not called. A command
  // with no id has no answer.
  absl::Status Send(const wire::Command& command, Answer answer = {},
                    Files files = {});

  // The sidecar's clock at a time of this one.
  int64_t OnItsClock(Time time) const { return Nanoseconds(time) + skew_; }

  bool OnThread() const { return std::this_thread::get_id() == thread_id_; }

 private:
  void Run();
  // Serves one connection, and says why it ended.
  absl::Status Attach();
  absl::StatusOr<wire::Welcome> Greet(Channel& channel);
  // False where the sidecar left without a goodbye.
  bool Listen(Channel& channel);
  void Dispatch(const wire::Event& event, Files files);

  const std::string path_;
  const Hooks hooks_;
  std::atomic<int64_t> skew_ = 0;
  std::thread thread_;
  std::atomic<std::thread::id> thread_id_;
  std::once_flag joined_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Channel* channel_ = nullptr;
  bool attached_ = false;
  bool draining_ = false;
  bool started_ = false;
  bool closed_ = false;
  absl::Status failure_;  // Of the last try.
  std::map<uint64_t, std::shared_ptr<const Answer>> calls_;
};

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_CLIENT_H_
