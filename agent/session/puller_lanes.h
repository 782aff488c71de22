// A session's lanes, at the puller's end.
#ifndef KVFERRY_AGENT_SESSION_PULLER_LANES_H_
#define KVFERRY_AGENT_SESSION_PULLER_LANES_H_

#include "agent/data/slots.h"
#include "agent/session/handshake.h"

namespace kvferry::session {

// They open with the first large pull, and close once the session has long been
// idle. For the executor's thread.
class PullerLanes {
 public:
  struct Handlers {
    std::function<bool()> idle;
    std::function<void(const absl::Status&)> failed;  // Bytes may be lost.
    std::function<void(const transport::LaneHead&,
                       transport::Lanes::Handlers::Then)>
        announced;
  };

  PullerLanes(Environment& environment, bool encrypted,
              transport::Lanes::Address address, Handlers handlers)
      : environment_(environment),
        encrypted_(encrypted),
        address_(std::move(address)),
        handlers_(std::move(handlers)),
        timer_(environment.executor,
               [this] { handlers_.idle() ? Drop() : timer_.SetAfter(kKept); }) {
    holder_->on_silent = [this] {
      handlers_.failed(
          absl::UnavailableError("it is silent in the middle of a task"));
    };
  }
  ~PullerLanes() { holder_->on_silent = nullptr; }

  // For an Open.
  uint32_t group() const { return group_; }
  const std::shared_ptr<data::Slots::Holder>& holder() const { return holder_; }

  // With the grant of that Open. False where they are not to be had.
  bool Join(uint32_t group, const std::string& secret) {
    if (group != group_ || secret.empty()) return false;
    timer_.SetAfter(kKept);
    if (lanes_ != nullptr) return true;
    address_.secret = secret;
    const auto broken = [this](const absl::Status& why) {
      handlers_.idle() ? Drop() : handlers_.failed(why);
    };
    lanes_ = environment_.network.DialLanes(
        encrypted_, address_,
        {.broken = broken, .announced = handlers_.announced});
    return lanes_ != nullptr;
  }

 private:
  static constexpr std::chrono::seconds kKept{60};

  void Drop() {
    lanes_.reset();
    ++group_;
  }

  Environment& environment_;
  const bool encrypted_;
  transport::Lanes::Address address_;
  const Handlers handlers_;
  const std::shared_ptr<data::Slots::Holder> holder_ =
      std::make_shared<data::Slots::Holder>();
  Executor::Timer timer_;
  uint32_t group_ = 1;
  std::shared_ptr<transport::Lanes> lanes_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PULLER_LANES_H_
