// The C interface's agents and memory.
#include "agent/config/config.h"
#include "c/boundary.h"

namespace kvferry::c {
namespace {

absl::StatusOr<Agent> Create(const kvferry_setting* settings, size_t count) {
  KVFERRY_ASSIGN_OR_RETURN(const auto given,
                           Array(settings, count, "settings"));
  config::Config config;
  for (const kvferry_setting& setting : given) {
    const std::string key = Text(setting.key);
    if (key == "sidecar") {
      config.agent.sidecar = Text(setting.value);
    } else if (key == "sidecar_user") {
      config.agent.sidecar_user = Text(setting.value);
    } else {
      KVFERRY_RETURN_IF_ERROR(
          config::SetByKey(config, key, Text(setting.value)));
    }
  }
  KVFERRY_RETURN_IF_ERROR(config::StartLogging(config));
  return Agent::Create(config.agent);
}

int Make(absl::FunctionRef<absl::StatusOr<Agent>()> make, kvferry_agent* agent,
         kvferry_error* error) {
  return Guarded(error, [&]() -> absl::Status {
    KVFERRY_RETURN_IF_ERROR(Need(agent, "agent"));
    KVFERRY_ASSIGN_OR_RETURN(const Agent made, make());
    agent->id = Known().agents.Add(NextId(), made);
    return absl::OkStatus();
  });
}

constexpr auto kAgents = &Registry::agents;

}  // namespace

extern "C" {

const char* kvferry_version() {
  static const auto* const version = new std::string(Version());
  return version->c_str();
}

int kvferry_agent_create(const kvferry_setting* settings, size_t count,
                         kvferry_agent* agent, kvferry_error* error) {
  return Make([&] { return Create(settings, count); }, agent, error);
}

int kvferry_agent_from_environment(kvferry_agent* agent, kvferry_error* error) {
  return Make(Agent::FromEnvironment, agent, error);
}

int kvferry_agent_address(kvferry_agent agent, kvferry_text* address,
                          kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    return Put(self.address(), address, "address");
  });
}

int kvferry_agent_renew(kvferry_agent agent, const char* const* tickets,
                        size_t count, kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    const auto texts = Tickets(tickets, count);
    return texts.ok() ? self.Renew(*texts) : texts.status();
  });
}

int kvferry_agent_release(kvferry_agent agent, const char* const* tickets,
                          size_t count, kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    const auto texts = Tickets(tickets, count);
    return texts.ok() ? self.Release(*texts) : texts.status();
  });
}

int kvferry_agent_lookup(kvferry_agent agent, const char* address,
                         const char* label, double timeout,
                         kvferry_text* issuer, kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    const auto found =
        self.Lookup(Text(address), Text(label), Timeout(timeout));
    return found.ok() ? Put(*found, issuer, "issuer") : found.status();
  });
}

int kvferry_agent_finished_fd(kvferry_agent agent, int* fd,
                              kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) -> absl::Status {
    KVFERRY_RETURN_IF_ERROR(Need(fd, "fd"));
    KVFERRY_ASSIGN_OR_RETURN(*fd, self.FinishedDescriptor());
    return absl::OkStatus();
  });
}

int kvferry_agent_finished(kvferry_agent agent, void (*each)(void*, uint64_t),
                           void* context, kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    if (each == nullptr) return Need(nullptr, "each");
    for (const auto& handle : self.Finished())
      each(context,
           std::visit([](const auto& work) { return work.id(); }, handle));
    return absl::OkStatus();
  });
}

int kvferry_agent_drain(kvferry_agent agent, double timeout,
                        kvferry_error* error) {
  return With(kAgents, agent.id, error, [&](const Agent& self) {
    return self.Drain(Timeout(timeout)) ? absl::OkStatus() : Pending();
  });
}

int kvferry_agent_close(kvferry_agent agent, kvferry_error* error) {
  return Guarded(error, [&] {
    const auto self = Known().agents.Take(agent.id);
    if (self.ok()) self->Close();
    return self.status();
  });
}

int kvferry_allocate(size_t bytes, void** memory, kvferry_error* error) {
  return Guarded(error, [&]() -> absl::Status {
    KVFERRY_RETURN_IF_ERROR(Need(static_cast<const void*>(memory), "memory"));
    KVFERRY_ASSIGN_OR_RETURN(const Memory made, Allocate(bytes));
    *memory = made.bytes.data();
    Known().memory.Add(reinterpret_cast<uintptr_t>(*memory), made);
    return absl::OkStatus();
  });
}

int kvferry_free(void* memory, kvferry_error* error) {
  return Guarded(error, [&] {
    return Known().memory.Take(reinterpret_cast<uintptr_t>(memory)).status();
  });
}

}  // extern "C"
}  // namespace kvferry::c
