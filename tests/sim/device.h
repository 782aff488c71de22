// A device whose copies end late, in any order, or not at all.
#ifndef KVFERRY_TESTS_SIM_DEVICE_H_
#define KVFERRY_TESTS_SIM_DEVICE_H_

#include "agent/device/device.h"
#include "tests/sim/schedule.h"

namespace kvferry::sim {

class Device final : public device::Device {
 public:
  Device(Schedule& schedule, bool host) : schedule_(schedule), host_(host) {}

  bool host_accessible() const override { return host_; }
  bool busy() const { return running_ > 0; }

  std::shared_ptr<std::byte> AllocateStaging(size_t bytes) override {
    return test::AllocateExactly(bytes);
  }

  void Submit(std::span<const kernels::Copy> copies, device::Hints hints,
              device::Done done) override {
    ++running_;
    const Millis delay =
        schedule_.Upto(schedule_.Strikes(Fault::kSlowDevice, 2) ? 200 : 2);
    schedule_.After(
        delay, [this, copies = plan::Copies(copies.begin(), copies.end()),
                stores = hints.stores, done = std::move(done)] {
          const bool fails = schedule_.Strikes(Fault::kDeviceError, 20);
          if (!fails) kernels::RunOnCpu(copies, stores);
          --running_;
          done(fails ? "the device failed" : "");
        });
  }

  void After(uintptr_t /*stream*/, device::Done done) override {
    schedule_.After(schedule_.Upto(30), [done = std::move(done)] { done(""); });
  }

 private:
  Schedule& schedule_;
  const bool host_;
  int running_ = 0;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_DEVICE_H_
