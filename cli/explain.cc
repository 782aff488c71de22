// `kvferry explain`: what negotiation would decide for two pools.
#include <iostream>
#include <memory>

#include "absl/strings/str_format.h"
#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "cli/command.h"
#include "nlohmann/json.hpp"
#include "trial/pools/catalog.h"
#include "trial/pools/pool_file.h"
#include "trial/pools/route.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using trial::FormatBytes;
using trial::PoolSpec;
using trial::Route;
using Json = nlohmann::ordered_json;

struct Arguments {
  std::string source;
  std::string destination;
  std::string tokens = "4096";
  bool lossy = false;
  bool borrow = false;
  bool json = false;
};

struct Explanation {
  PoolSpec source;
  PoolSpec destination;
  int64_t tokens = 0;
  Route route;
};

absl::StatusOr<Explanation> Explain(const Arguments& arguments) {
  Explanation result;
  KVFERRY_ASSIGN_OR_RETURN(
      result.tokens,
      trial::ParseNumber("--tokens", arguments.tokens, 1, plan::kMaxTokens));
  // Either side may leave the model to the other.
  const auto draft = trial::ReadPool(arguments.source);
  KVFERRY_RETURN_IF_ERROR(Annotate("the source", draft.status()));
  const auto other = trial::ReadPool(arguments.destination);
  KVFERRY_RETURN_IF_ERROR(Annotate("the destination", other.status()));
  const auto resolve = [](const char* side, const trial::PoolDraft& pool,
                          const PoolSpec* known, PoolSpec& spec) {
    const auto resolved = trial::Resolve(pool, known);
    if (resolved.ok()) spec = *resolved;
    return Annotate(side, resolved.status());
  };
  const PoolSpec* known = nullptr;
  if (draft->model.empty() && !other->model.empty()) {
    KVFERRY_RETURN_IF_ERROR(
        resolve("the destination", *other, nullptr, result.destination));
    known = &result.destination;
  }
  KVFERRY_RETURN_IF_ERROR(resolve("the source", *draft, known, result.source));
  KVFERRY_RETURN_IF_ERROR(
      resolve("the destination", *other, &result.source, result.destination));
  KVFERRY_ASSIGN_OR_RETURN(
      result.route,
      arguments.borrow
          ? trial::PlanBorrow(result.source, result.destination.model,
                              result.tokens)
          : trial::PlanPull(result.source, result.destination, result.tokens,
                            arguments.lossy));
  return result;
}

Json ToJson(const PoolSpec& spec, int64_t tokens) {
  Json parts = Json::array();
  for (const trial::PartSpec& part : spec.parts) {
    parts.push_back({{"name", part.name},
                     {"heads", part.heads},
                     {"dim", part.dim},
                     {"dtype", part.element.name},
                     {"scale", part.scale}});
  }
  return {{"model", spec.model},
          {"layout", spec.layout},
          {"layers", spec.layers},
          {"tp", spec.tp},
          {"pp", spec.pp},
          {"page_size", spec.PageSize(tokens)},
          {"cp", spec.cp},
          {"token_block", spec.token_block},
          {"token_bytes", spec.TokenBytes()},
          {"parts", parts}};
}

void PrintJson(const Explanation& explanation) {
  const auto& [source, destination, tokens, route] = explanation;
  Json reads = Json::array();
  for (const trial::Read& read : route.reads) {
    reads.push_back({{"destination_rank", read.destination_rank},
                     {"source_rank", read.source_rank},
                     {"first_layer", read.first_layer},
                     {"last_layer", read.last_layer},
                     {"first_head", read.first_head},
                     {"last_head", read.last_head},
                     {"outcome", read.outcome},
                     {"piece_bytes", read.piece_bytes},
                     {"wire_bytes", read.wire_bytes}});
  }
  Json ways = Json::object();
  for (const trial::WayOver& way : route.ways)
    ways[way.transport] = {{"way", way.way}, {"reason", way.reason}};
  const Json all = {{"outcome", route.outcome},
                    {"reason", route.reason},
                    {"lossy", route.lossy},
                    {"tokens", tokens},
                    {"piece_bytes", route.piece_bytes},
                    {"wire_bytes", route.wire_bytes},
                    {"state_bytes", source.state_bytes},
                    {"source", ToJson(source, tokens)},
                    {"destination", ToJson(destination, tokens)},
                    {"ways", ways},
                    {"reads", reads}};
  std::cout << all.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

void PrintLine(const char* label, const std::string& text) {
  std::cout << absl::StrFormat("%-13s%s\n", label, trial::Wrap(text, 13));
}

void PrintText(const Explanation& explanation) {
  const auto& [source, destination, tokens, route] = explanation;
  PrintLine("Source", source.Summary());
  PrintLine("Destination", destination.Summary());
  std::cout << "\n";
  PrintLine("Outcome", route.lossy && !route.refused()
                           ? route.outcome + ", with loss"
                           : route.outcome);
  PrintLine("Reason", route.lossy && route.refused()
                          ? route.reason + " (here, --lossy)"
                          : route.reason);
  if (route.reads.empty()) {
    PrintLine("On the wire", "nothing");
    return;
  }
  PrintLine("Piece size", FormatBytes(route.piece_bytes));
  std::string wire =
      Cat(FormatBytes(route.wire_bytes), " for ", trial::FormatCount(tokens),
          " token", tokens == 1 ? "" : "s");
  const int64_t sliding = destination.CountLayers(trial::Keeps::kWindow);
  if (sliding > 0 && destination.window < tokens) {
    wire += Cat(", of which ", sliding, " layers keep only the last ",
                trial::FormatCount(destination.window));
  }
  PrintLine("On the wire", wire);
  if (source.state_bytes > 0) {
    PrintLine("State", Cat(FormatBytes(source.state_bytes),
                           " more for each request, of recurrent layers"));
  }
  for (const trial::WayOver& way : route.ways) {
    PrintLine(Cat("By ", way.transport).c_str(),
              Cat(way.way, way.reason.empty() ? "" : ", since ", way.reason));
  }

  const auto range = [](int64_t first, int64_t last) {
    return first == last ? Cat(first) : Cat(first, "-", last);
  };
  std::vector<std::vector<std::string>> rows = {
      {"Destination rank", "reads source rank", "layers", "heads", "outcome",
       "piece", "bytes"}};
  for (const trial::Read& read : route.reads) {
    rows.push_back({Cat(read.destination_rank), Cat(read.source_rank),
                    range(read.first_layer, read.last_layer),
                    range(read.first_head, read.last_head), read.outcome,
                    FormatBytes(read.piece_bytes),
                    FormatBytes(read.wire_bytes)});
  }
  std::cout << "\n" << trial::Tabulate(rows);
}

absl::StatusOr<int> Run(const Arguments& arguments) {
  KVFERRY_ASSIGN_OR_RETURN(const Explanation explanation, Explain(arguments));
  (arguments.json ? PrintJson : PrintText)(explanation);
  return explanation.route.refused() ? kRefusal : kSuccess;
}

Command ExplainCommand() {
  const auto a = std::make_shared<Arguments>();
  Command command{
      .name = "explain",
      .summary = "Show what would happen between two pools, and why",
      .footer =
          R"(A pool is a YAML file, or words joined by colons in any order:
  MODEL:LAYOUT:tp=N:pp=N:cp=N:page=N:TYPE:scale=X
A model's folder or config.json can stand first, in place of MODEL.
Each word is optional, and `kvferry presets` lists the names.
The exit status is 3 for a refusal, and 2 for bad input.

Examples:
  kvferry explain vllm sglang
  kvferry explain llama-3.1-70b:vllm:tp8 vllm:tp2 --tokens 8192
  kvferry explain qwen3-32b:trtllm:tp4 sglang:page=64:fp8:scale=0.5 --lossy
  kvferry explain ./my-model:vllm:tp4 sglang:tp2
  kvferry explain prefill.yaml decode.yaml:tp2 --json)",
      .options = {{"SOURCE", "", "The prefill pool", &a->source, true},
                  {"DESTINATION", "", "The decode pool", &a->destination, true},
                  {"--tokens", "N", "The request's length", &a->tokens},
                  {"--lossy", "", "Allow a cast that rounds", &a->lossy},
                  {"--borrow,--direct", "",
                   "Ask to read the source in place, not to pull", &a->borrow},
                  {"--json", "", "Print JSON", &a->json}},
      .run = [a] { return Run(*a); }};
  std::vector<std::string> presets = trial::ModelNames();
  for (const std::string& name : trial::LayoutNames()) presets.push_back(name);
  command.Suggest("SOURCE", presets, /*files=*/true);
  command.Suggest("DESTINATION", presets, /*files=*/true);
  return command;
}

const Subcommand kExplain(ExplainCommand);

}  // namespace
}  // namespace kvferry::cli
