// Gathers settings from a file, the environment and flags.
#include "agent/config/config.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/base/words.h"
#include "agent/config/checked_options.h"
#include "agent/config/credentials.h"
#include "agent/config/yaml_file.h"

namespace kvferry::config {
namespace {

using Kind = yaml::Node::Kind;

constexpr std::string_view kPrefix = "KVFERRY_";

// Checks the value as an agent would, so that an error can say where it is.
absl::Status Set(Config& config, const Setting& setting, const Values& values) {
  Config alone{.agent = {.listen = "0.0.0.0:0", .advertise = "localhost"}};
  KVFERRY_RETURN_IF_ERROR(setting.set(alone, values));
  alone.agent.insecure = true;  // Whether it is needed depends on the others.
  KVFERRY_RETURN_IF_ERROR(config::Settings::From(alone.agent).status());
  return setting.set(config, values);
}

bool IsWildcard(const AddressRange& range) {
  const std::optional<Ip> ip = range.first().ip();
  return ip && ip->wildcard();
}

// Some errors start with their key already.
absl::Status Named(const std::string& name, const absl::Status& status) {
  const std::string message(status.message());
  return message.starts_with(name) ? status : Annotate(name, status);
}

Values ValuesOf(const Setting& setting, const std::string& text) {
  if (setting.value != "LIST") {
    return {std::string(absl::StripAsciiWhitespace(text))};
  }
  return absl::StrSplit(text, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
}

const Setting* FindSetting(const std::string& key) {
  const auto found = std::ranges::find(AllSettings(), key, &Setting::key);
  return found == AllSettings().end() ? nullptr : &*found;
}

// A key within `group`, which is "", "tls." or "limits.".
absl::StatusOr<std::string> FindKey(const std::string& group,
                                    const std::string& typed) {
  Values names;
  if (group.empty()) names = {"tls", "limits"};
  for (const Setting& setting : AllSettings()) {
    if (setting.key.starts_with(group)) {
      names.push_back(setting.key.substr(group.size()));
    }
  }
  if (group.empty() && Fold(typed) == "loglevel") return "log";
  const auto index = Choose("key", typed, names);
  if (index.ok()) return group + names[*index];
  // It may be indented too much or too little.
  for (const Setting& setting : AllSettings()) {
    const size_t dot = setting.key.find('.');
    if (Fold(typed) != Fold(setting.key.substr(dot + 1))) continue;
    return Invalid("unknown key ", Quoted(typed), " here; it belongs ",
                   dot == std::string::npos
                       ? "at the top level"
                       : "under " + setting.key.substr(0, dot));
  }
  return index.status();
}

absl::Status SetEntry(Config& config, const Setting& setting,
                      const yaml::Node& node,
                      const std::filesystem::path& folder) {
  Values values;
  if (node.is(Kind::kSequence) && setting.value == "LIST") {
    for (const yaml::NodePtr& item : node.items) {
      if (!item->is(Kind::kScalar)) return Invalid("it must list plain values");
      values.push_back(item->text);
    }
    return Set(config, setting, values);
  }
  if (node.is(Kind::kSequence) || node.is(Kind::kMapping)) {
    return Invalid("it takes a plain value; put one with brackets or \": \" ",
                   "in quotes");
  }
  if (node.is(Kind::kNull) || node.text.empty()) return absl::OkStatus();
  values = ValuesOf(setting, node.text);
  if (setting.value == "FILE" || setting.value == "PATH") {
    values[0] = folder / values[0];
  }
  return Set(config, setting, values);
}

absl::Status ReadSettingsFile(const std::string& path, Config& config) {
  KVFERRY_ASSIGN_OR_RETURN(const yaml::NodePtr document, yaml::ReadFile(path));
  if (document->is(Kind::kNull)) return absl::OkStatus();
  yaml::Mappings mappings("listen: 127.0.0.1:7400");
  const auto read = [&](const yaml::Node& node, const std::string& group) {
    return mappings.Read(
        node, [&](const std::string& typed) { return FindKey(group, typed); });
  };
  KVFERRY_ASSIGN_OR_RETURN(yaml::Entries entries, read(*document, ""));
  for (const std::string group : {"tls", "limits"}) {
    const auto entry = entries.extract(group);
    if (entry.empty() || entry.mapped().value->is(Kind::kNull)) continue;
    if (!entry.mapped().value->is(Kind::kMapping)) {
      return yaml::At(entry.mapped().line,
                      Invalid(group,
                              " takes keys of its own, on indented "
                              "lines below it"));
    }
    KVFERRY_ASSIGN_OR_RETURN(const yaml::Entries inner,
                             read(*entry.mapped().value, group + "."));
    for (const auto& [key, value] : inner) {
      KVFERRY_RETURN_IF_ERROR(yaml::Add(entries, key, value));
    }
  }
  const auto folder = std::filesystem::path(path).parent_path();
  for (const auto& [key, entry] : entries) {
    KVFERRY_RETURN_IF_ERROR(yaml::At(
        entry.line,
        Named(key, SetEntry(config, *FindSetting(key), *entry.value, folder))));
  }
  return absl::OkStatus();
}

// Without the spaces around it, or the CR of an env file from Windows.
std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : std::string(absl::StripAsciiWhitespace(value));
}

// Kubernetes sets NAME_PORT=tcp://... for each Service, and more after it.
bool IsFromKubernetes(const std::string& name, const std::string& value) {
  return absl::StrContains(name, "SERVICE_") ||
         absl::StrContains(name, "PORT_") ||
         (name.ends_with("PORT") && absl::StrContains(value, "://"));
}

// A variable that is far from every name may be another program's.
absl::Status CheckForMisspeltVariables() {
  Values names = {"CONFIG", "SIDECAR", "SIDECAR_USER"};
  for (const Setting& setting : AllSettings()) {
    names.push_back(setting.Variable().substr(kPrefix.size()));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(kPrefix)) continue;
    const std::string name(
        text.substr(kPrefix.size(), text.find('=') - kPrefix.size()));
    const std::string value = Variable(Cat(kPrefix, name));
    const std::string* nearest =
        Nearest(name == "LOG_LEVEL" ? "LOG" : name, names);
    if (nearest == nullptr || *nearest == name || value.empty() ||
        IsFromKubernetes(name, value)) {
      continue;
    }
    return Invalid("there is no variable ", kPrefix, Printable(name),
                   "; rename it to ", kPrefix, *nearest, ", or unset it");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> ReadConfig(
    const std::string& file, const std::map<std::string, std::string>& flags) {
  KVFERRY_RETURN_IF_ERROR(CheckForMisspeltVariables());
  Config config;
  const std::string path = file.empty() ? Variable("KVFERRY_CONFIG") : file;
  if (!path.empty()) {
    KVFERRY_RETURN_IF_ERROR(Annotate(path, ReadSettingsFile(path, config)));
  }
  for (const Setting& setting : AllSettings()) {
    const auto flag = flags.find(setting.key);
    const bool flagged = flag != flags.end() && !flag->second.empty();
    const std::string name = flagged ? setting.Flag() : setting.Variable();
    const std::string text = flagged ? flag->second : Variable(name);
    if (absl::StripAsciiWhitespace(text).empty()) continue;
    KVFERRY_RETURN_IF_ERROR(
        Named(name, Set(config, setting, ValuesOf(setting, text))));
  }
  return config;
}

absl::Status SetByKey(Config& config, const std::string& key,
                      const std::string& text) {
  const Setting* setting = FindSetting(key);
  if (setting == nullptr) return Invalid("there is no setting ", Quoted(key));
  if (absl::StripAsciiWhitespace(text).empty()) return absl::OkStatus();
  return Named(key, Set(config, *setting, ValuesOf(*setting, text)));
}

absl::StatusOr<Config> ReadEngineConfig() {
  const AgentOptions attached{.sidecar = Variable("KVFERRY_SIDECAR"),
                              .sidecar_user = Variable("KVFERRY_SIDECAR_USER")};
  if (attached.sidecar.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(Config config, ReadConfig("", {}));
    config.agent.sidecar_user = attached.sidecar_user;
    return config;
  }
  KVFERRY_RETURN_IF_ERROR(CheckForMisspeltVariables());
  return Config{attached};
}

absl::Status CheckAgent(const Config& config) {
  const AgentOptions& agent = config.agent;
  const auto& tls = agent.tls;
  if (tls && (tls->cert.empty() || tls->key.empty() || tls->ca.empty())) {
    return Invalid("TLS needs all of tls.cert, tls.key and tls.ca");
  }
  KVFERRY_ASSIGN_OR_RETURN(const auto listen,
                           AddressRange::Parse(agent.listen));
  if (!listen.first().loopback() && !tls && !agent.insecure) {
    return Invalid("listening on ", listen.ToString(),
                   " opens this agent to the network; set tls.cert, tls.key "
                   "and tls.ca, or insecure on a network that you trust");
  }
  const auto http = AddressRange::Parse(agent.http);
  const int port = listen.ports.first;
  if (http.ok() && port != 0 && http->ports.first == port &&
      http->ports.last == port && listen.ports.last == port &&
      (http->host == listen.host || IsWildcard(*http) || IsWildcard(listen))) {
    return Invalid("listen and http are both on port ", port,
                   "; give http another, such as 9400");
  }
  if (tls) KVFERRY_RETURN_IF_ERROR(config::ReadCredentials(*tls).status());
  return config::Settings::From(agent).status();
}

std::string Show(const Config& config) {
  std::string text;
  for (const Setting& setting : AllSettings()) {
    std::optional<Values> values = setting.get(config);
    if (!values) continue;
    std::ranges::transform(*values, values->begin(), yaml::Write);
    text += setting.value == "LIST"
                ? Cat(setting.key, ": [", absl::StrJoin(*values, ", "), "]\n")
                : Cat(setting.key, ": ", values->front(), "\n");
  }
  return text;
}

absl::Status StartLogging(const Config& config) {
  if (config.log.level.empty() && config.log.format.empty()) return {};
  return ConfigureLogging(config.log);
}

}  // namespace kvferry::config
