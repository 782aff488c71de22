// kvferry._core: the C++ API, one to one. The package above it checks
// arguments, and cuts waits into slices so that signals are answered.
//
// A call that cannot block keeps the GIL: getting it back from a busy thread
// would take far longer than the call.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "agent/config/config.h"
#include "kvferry/agent.h"
#include "python/binding/arrays.h"
#include "python/binding/dlpack.h"
#include "python/binding/endings.h"
#include "python/binding/interpreter.h"
#include "python/binding/logs.h"
#include "python/binding/tensors.h"

namespace kvferry::python {
namespace {

using Strings = std::vector<std::string>;

// For the calls that poll for an interruption themselves.
template <typename Call>
auto Interruptible(Call call) {
  WithoutGil unlocked;
  return call([&unlocked] { return unlocked.Interrupted(); });
}

// Dropping the last Agent, Pool or Borrowed closes the agent, which blocks.
template <typename Handle>
struct Closing : Handle {
  explicit Closing(Handle handle) : Handle(std::move(handle)) {}
  Closing(Closing&&) = default;
  ~Closing() {
    Blocking(
        [this] { const Handle last = std::move(static_cast<Handle&>(*this)); });
  }
};

using AgentHandle = Closing<Agent>;
using PoolHandle = Closing<Pool>;
using BorrowHandle = Closing<Borrowed>;

void BindOptions(nb::module_& module) {
  nb::class_<Tls>(module, "Tls")
      .def(nb::init<std::string, std::string, std::string, std::string>())
      .def_ro("cert", &Tls::cert)
      .def_ro("key", &Tls::key)
      .def_ro("ca", &Tls::ca)
      .def_ro("server_name", &Tls::server_name);
  nb::class_<Limits>(module, "Limits")
      .def(nb::init<>())
      .def_rw("offers", &Limits::offers)
      .def_rw("pulls", &Limits::pulls)
      .def_rw("peers", &Limits::peers)
      .def_rw("early_arrivals", &Limits::early_arrivals)
      .def_rw("names", &Limits::names);
  nb::class_<AgentOptions>(module, "AgentOptions")
      .def(nb::init<>())
      .def_rw("listen", &AgentOptions::listen)
      .def_rw("advertise", &AgentOptions::advertise)
      .def_rw("tls", &AgentOptions::tls)
      .def_rw("insecure", &AgentOptions::insecure)
      .def_rw("transports", &AgentOptions::transports)
      .def_rw("allow_peers", &AgentOptions::allow_peers)
      .def_rw("copy_threads", &AgentOptions::copy_threads)
      .def_rw("staging_bytes", &AgentOptions::staging_bytes)
      .def_rw("gpu_sms", &AgentOptions::gpu_sms)
      .def_rw("data_ports", &AgentOptions::data_ports)
      .def_rw("sidecar", &AgentOptions::sidecar)
      .def_rw("sidecar_user", &AgentOptions::sidecar_user)
      .def_rw("limits", &AgentOptions::limits)
      .def_rw("http", &AgentOptions::http);
  module.def(
      "options_from_environment",
      [](bool embedded) {
        const config::Config config = ValueOrRaise(
            embedded ? config::ReadConfig("", {}) : config::ReadEngineConfig());
        RaiseIfError(config::StartLogging(config));
        return config.agent;
      },
      nb::arg("embedded") = false);
}

// For a method that has no way to fail in the child of a fork.
template <typename Handle, typename Result>
auto InOwnProcess(Result (Handle::*method)() const) {
  return [method](const Handle& self) {
    RaiseIfError(self.CheckProcess());
    return (self.*method)();
  };
}

template <typename Handle>
void AnnounceItsEnd(const Handle& self) {
  RaiseIfError(self.CheckProcess());
  self.OnDone([id = self.id()] { AnnounceEnd(id); });
}

void BindOffer(nb::module_& module) {
  nb::class_<Offer>(module, "Offer")
      .def_prop_ro("id", &Offer::id)
      .def_prop_ro("label", &Offer::label)
      .def_prop_ro("first_token", &Offer::first_token)
      .def_prop_ro("tokens", &Offer::tokens)
      .def_prop_ro("ticket", &Offer::ticket)
      .def("done", InOwnProcess(&Offer::Done))
      .def("announce_end", &AnnounceItsEnd<Offer>)
      .def("revoke", InOwnProcess(&Offer::Revoke))
      .def("claimed", InOwnProcess(&Offer::Claimed))
      .def("delivered", InOwnProcess(&Offer::Delivered))
      .def(
          "extend",
          [](const Offer& self, nb::handle pages, int64_t ready_tokens,
             Stream stream) {
            RaiseIfError(self.Extend(BlockTable(pages), ready_tokens, stream));
          },
          nb::arg().none(), nb::arg(), nb::arg().none())
      .def("wait_for",
           [](const Offer& self, double seconds) {
             RaiseIfError(self.CheckProcess());
             const std::optional<OfferEnd> end =
                 Blocking([&] { return self.WaitFor(absl::Seconds(seconds)); });
             return end ? std::optional(Name(*end)) : std::nullopt;
           })
      .def(
          "mark_ready",
          [](const Offer& self, int layers, Stream stream) {
            RaiseIfError(self.MarkReady(layers, stream));
          },
          nb::arg(), nb::arg().none());
  module.def("ticket", [](std::string_view issuer, std::string_view name) {
    return ValueOrRaise(Ticket(issuer, name));
  });
}

nb::tuple FieldsOf(const Report& report) {
  const Waits& waits = report.waits;
  return nb::make_tuple(
      nb::make_tuple(report.mode, report.reason, report.transport, report.bytes,
                     report.seconds, report.sources, report.tokens),
      nb::make_tuple(waits.connection, waits.offer, waits.credit, waits.link,
                     waits.device));
}

void BindTransfer(nb::module_& module) {
  nb::class_<Transfer>(module, "Transfer")
      .def_prop_ro("id", &Transfer::id)
      .def_prop_ro("label", &Transfer::label)
      .def("done", InOwnProcess(&Transfer::Done))
      .def("announce_end", &AnnounceItsEnd<Transfer>)
      .def("cancel", InOwnProcess(&Transfer::Cancel))
      .def("wait_for",
           [](const Transfer& self, double seconds) -> nb::object {
             auto result =
                 Blocking([&] { return self.WaitFor(absl::Seconds(seconds)); });
             if (!result) return nb::none();
             return FieldsOf(ValueOrRaise(*std::move(result)));
           })
      .def("wait_layer", [](const Transfer& self, int layer, double seconds) {
        return ValueOrRaise(Blocking(
            [&] { return self.WaitLayer(layer, absl::Seconds(seconds)); }));
      });
}

// Binds what the options of offers, pulls, saves and loads have in common.
template <typename Options>
nb::class_<Options> BindCallOptions(nb::module_& module, const char* name) {
  return nb::class_<Options>(module, name)
      .def(nb::init<>())
      .def_rw("tokens", &Options::tokens)
      .def_rw("first_token", &Options::first_token)
      .def_rw("tag", &Options::tag)
      .def_rw("stream", &Options::stream, nb::arg().none());
}

void BindCallOptions(nb::module_& module) {
  BindCallOptions<OfferOptions>(module, "OfferOptions")
      .def_rw("label", &OfferOptions::label)
      .def_prop_rw(
          "lease",
          [](const OfferOptions& self) {
            return absl::ToDoubleSeconds(self.lease);
          },
          [](OfferOptions& self, double seconds) {
            self.lease = absl::Seconds(seconds);
          })
      .def_rw("name", &OfferOptions::name, nb::arg().none())
      .def_rw("ready_tokens", &OfferOptions::ready_tokens, nb::arg().none())
      .def_rw("ready_layers", &OfferOptions::ready_layers, nb::arg().none());
  BindCallOptions<PullOptions>(module, "PullOptions")
      .def_rw("label", &PullOptions::label)
      .def_prop_rw(
          "timeout",
          [](const PullOptions& self) {
            return absl::ToDoubleSeconds(self.timeout);
          },
          [](PullOptions& self, double seconds) {
            self.timeout = absl::Seconds(seconds);
          })
      .def_rw("skip_tokens", &PullOptions::skip_tokens)
      .def_rw("lossy", &PullOptions::lossy)
      .def_rw("verify", &PullOptions::verify)
      .def_rw("keep", &PullOptions::keep);
  BindCallOptions<SaveOptions>(module, "SaveOptions");
  BindCallOptions<LoadOptions>(module, "LoadOptions")
      .def_rw("skip_tokens", &LoadOptions::skip_tokens)
      .def_rw("model", &LoadOptions::model)
      .def_rw("sequence", &LoadOptions::sequence)
      .def_rw("lossy", &LoadOptions::lossy);
}

Offer MakeOffer(const PoolHandle& pool, nb::handle pages,
                OfferOptions options) {
  const std::vector<int64_t> table = BlockTable(pages);
  options.pages = table;
  return ValueOrRaise(pool.Offer(options));
}

Transfer StartPull(const PoolHandle& pool, const Strings& tickets,
                   nb::handle pages, PullOptions options) {
  const std::vector<int64_t> table = BlockTable(pages);
  options.pages = table;
  return ValueOrRaise(pool.Pull(tickets, options));
}

std::string PathOf(const nb::bytes& path) {
  return {path.c_str(), path.size()};
}

void Save(const PoolHandle& pool, const nb::bytes& path, nb::handle pages,
          SaveOptions options) {
  const std::vector<int64_t> table = BlockTable(pages);
  options.pages = table;
  const std::string file = PathOf(path);
  RaiseIfError(Blocking([&] { return pool.Save(file, options); }));
}

nb::tuple Load(const PoolHandle& pool, const std::vector<nb::bytes>& paths,
               nb::handle pages, LoadOptions options) {
  const std::vector<int64_t> table = BlockTable(pages);
  options.pages = table;
  Strings files;
  for (const nb::bytes& path : paths) files.push_back(PathOf(path));
  return FieldsOf(
      ValueOrRaise(Blocking([&] { return pool.Load(files, options); })));
}

void BindPool(nb::module_& module) {
  BindCallOptions(module);
  const auto value = nb::arg();
  const auto pages = nb::arg().none();
  nb::class_<PoolHandle>(module, "Pool")
      .def_prop_ro("issuer", &Pool::issuer)
      .def("publish",
           [](const PoolHandle& self, const std::string& label) {
             RaiseIfError(Blocking([&] { return self.Publish(label); }));
           })
      .def("offer", &MakeOffer, pages, value)
      .def("pull", &StartPull, value, pages, value)
      .def("save", &Save, value, pages, value)
      .def("load", &Load, value, pages, value)
      .def("release",
           [](const PoolHandle& self, const Strings& tickets) {
             RaiseIfError(self.Release(tickets));
           })
      .def("close",
           [](const PoolHandle& self) { Blocking([&] { self.Close(); }); });
}

void BindBorrowed(nb::module_& module) {
  const auto blocking = [](auto method) {
    return [method](const BorrowHandle& self) {
      RaiseIfError(Interruptible([&](const Interrupted& interrupted) {
        return (self.*method)(interrupted);
      }));
    };
  };
  nb::class_<BorrowHandle>(module, "Borrowed")
      .def_prop_ro("parts",
                   [](const BorrowHandle& self) { return self.parts(); })
      .def_prop_ro("pages", &Borrowed::pages)
      .def_prop_ro("tokens", &Borrowed::tokens)
      .def_prop_ro("first_token", &Borrowed::first_token)
      .def("check", blocking(&Borrowed::Check))
      .def("close", blocking(&Borrowed::Close));
}

BorrowHandle Borrow(const AgentHandle& self, const std::string& ticket,
                    const std::string& model, const std::string& tag, int rank,
                    int ranks, double timeout) {
  return BorrowHandle(
      ValueOrRaise(Interruptible([&](const Interrupted& interrupted) {
        return self.Borrow(ticket, {.model = model,
                                    .tag = tag,
                                    .rank = rank,
                                    .ranks = ranks,
                                    .timeout = absl::Seconds(timeout),
                                    .interrupted = interrupted});
      })));
}

PoolHandle Register(const AgentHandle& self, std::string model,
                    std::vector<Part> parts, std::optional<int> rank,
                    std::optional<int> ranks) {
  PoolOptions options{std::move(model), std::move(parts), rank, ranks};
  return PoolHandle(
      ValueOrRaise(Interruptible([&](const Interrupted& interrupted) {
        options.interrupted = interrupted;
        return self.Register(options);
      })));
}

void BindAgent(nb::module_& module) {
  using Self = const AgentHandle&;
  nb::class_<AgentHandle>(module, "Agent")
      .def("__init__",
           [](AgentHandle* self, const AgentOptions& options) {
             new (self) AgentHandle(ValueOrRaise(
                 Blocking([&] { return Agent::Create(options); })));
           })
      .def_prop_ro("address", [](Self self) { return self.address(); })
      .def_prop_ro("listen_address",
                   [](Self self) { return self.listen_address(); })
      .def_prop_ro("http_address",
                   [](Self self) { return self.http_address(); })
      .def("register", &Register, nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none())
      .def("renew",
           [](Self self, const Strings& tickets) {
             RaiseIfError(self.Renew(tickets));
           })
      .def("release",
           [](Self self, const Strings& tickets) {
             RaiseIfError(self.Release(tickets));
           })
      .def("finished",
           [](Self self, double seconds) {
             RaiseIfError(self.CheckProcess());
             if (seconds <= 0) return self.Finished();
             return Blocking(
                 [&] { return self.Finished(absl::Seconds(seconds)); });
           })
      .def("lookup",
           [](Self self, const std::string& address, const std::string& label,
              double seconds) {
             return ValueOrRaise(
                 Interruptible([&](const Interrupted& interrupted) {
                   return self.Lookup(address, label, absl::Seconds(seconds),
                                      interrupted);
                 }));
           })
      .def("check_peer",
           [](Self self, const std::string& address) {
             RaiseIfError(self.CheckPeer(address));
           })
      .def("borrow", &Borrow)
      .def(
          "drain",
          [](Self self, double seconds) {
            RaiseIfError(self.CheckProcess());
            return Blocking([&] { return self.Drain(absl::Seconds(seconds)); });
          })
      .def("stats",
           [](Self self) { return Blocking([&] { return self.GetStats(); }); })
      .def("metrics",
           [](Self self) { return Blocking([&] { return self.Metrics(); }); })
      .def("close", [](Self self) { Blocking([&] { self.Close(); }); });
}

}  // namespace
}  // namespace kvferry::python

NB_MODULE(_core, module) {
  namespace python = kvferry::python;
  // What daemon threads hold at exit is never freed, and that is no leak.
  nanobind::set_leak_warnings(false);
  python::BindArrays(module);
  python::BindDlpack(module);
  python::BindTensors(module);
  python::BindTensorFiles(module);
  python::BindOptions(module);
  python::BindEndings(module);
  python::BindOffer(module);
  python::BindTransfer(module);
  python::BindPool(module);
  python::BindBorrowed(module);
  python::BindAgent(module);
  python::BindLogs(module);
  module.def("version", &kvferry::Version);
  module.def("drop_queued_owners", &python::DropQueuedOwners);
  module.def("prepare_for_exit", &python::PrepareForExit);
  python::SurviveDaemonThreads();
}
