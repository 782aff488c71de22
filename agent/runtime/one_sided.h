// Lets a puller on another host read a source's pool with gets.
#ifndef KVFERRY_AGENT_RUNTIME_ONE_SIDED_H_
#define KVFERRY_AGENT_RUNTIME_ONE_SIDED_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/core/pull.h"
#include "agent/runtime/context.h"
#include "agent/transport/getter.h"

namespace kvferry::runtime {

// Nothing is registered until a link asks.
std::shared_ptr<transport::Pins> MakePins(const core::Pool& pool);

// The source's half: null while the pool is not registered with the link's
// NICs. Otherwise it adds the keys to the grant, if the Open asks for them. The
// caller keeps the result for as long as the puller may read.
transport::Pins::Reader GrantGets(const core::Pool& pool,
                                  const transport::UcxLink& link,
                                  const v1::Open& open, v1::Grant& grant);

// A mapping whose regions are addresses at the source, so only Read can use it.
class RemotePool : public core::Mapping {
 public:
  // Null for any other mapping.
  static const RemotePool* Of(const core::Mapping& mapping);

  RemotePool(std::shared_ptr<transport::Getter> getter,
             std::shared_ptr<const transport::Getter::Keys> keys);

  // As Getter::Read. `destination` is the one that Import was given. This
  // object must live until `done`.
  void Read(const plan::Copies& copies, const core::Pool& destination,
            std::function<bool()> wanted,
            std::function<void(const absl::Status&)> done) const;
  // Starts no get again, and calls `stopped` once none is under way.
  void Close(std::function<void()> stopped);

 private:
  const std::shared_ptr<transport::Getter> getter_;
  const std::shared_ptr<const transport::Getter::Keys> keys_;
  bool closed_ = false;
  mutable int reads_ = 0;
  mutable std::function<void()> stopped_;
};

// The puller's half, for one session. Pulls stream until both pools are
// registered, so that none waits for that.
class OneSided {
 public:
  // Null, with a warning, where UCX would only emulate gets on the link.
  static std::unique_ptr<OneSided> Create(
      Context& context, std::shared_ptr<transport::UcxLink> link,
      std::function<void(const std::string&)> warn);

  OneSided(Context& context, std::shared_ptr<transport::Getter> getter,
           std::function<void(const std::string&)> warn)
      : context_(context), getter_(std::move(getter)), warn_(std::move(warn)) {}
  OneSided(const OneSided&) = delete;
  ~OneSided() { getter_->Close(); }

  // An Open that asks for gets where they suit, and otherwise a plain one.
  v1::Open OpenFor(uint32_t pool, const plan::Plan& plan,
                   const core::Pool& destination) const;
  // Unpacks the pool's keys once. Null where the grant has to be streamed.
  std::shared_ptr<const RemotePool> Import(uint32_t pool,
                                           const plan::Geometry& geometry,
                                           const core::Pool& destination,
                                           const v1::Grant& grant);
  // Calls `stopped` once no get reads the pool any more.
  void ForgetSource(uint32_t pool, std::function<void()> stopped);

 private:
  struct Imported {
    std::shared_ptr<RemotePool> pool;  // Null where that failed.
    std::optional<telemetry::Held> counted;
  };

  absl::StatusOr<std::shared_ptr<RemotePool>> Unpack(
      const plan::Geometry& geometry, const v1::Grant& grant) const;

  Context& context_;
  const std::shared_ptr<transport::Getter> getter_;
  const std::function<void(const std::string&)> warn_;
  std::map<uint32_t, Imported> pools_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_ONE_SIDED_H_
