// `kvferry presets`: the names that `explain` and `bench` know.
#include <iostream>

#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "cli/command.h"
#include "trial/pools/catalog.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string Aliases(const std::vector<std::string>& names) {
  return absl::StrJoin(names.begin() + 1, names.end(), ", ");
}

int Run() {
  Rows models = {{"Model", "layers", "KV heads", "dim", "parts", "aliases"}};
  for (const trial::ModelPreset& model : trial::Models()) {
    models.push_back({model.names[0], Cat(model.layers), Cat(model.heads),
                      Cat(model.dim), absl::StrJoin(model.parts, ", "),
                      Aliases(model.names)});
  }
  Rows layouts = {{"Layout", "order in memory", "page size", "aliases"}};
  for (const trial::LayoutPreset& layout : trial::Layouts()) {
    layouts.push_back(
        {layout.names[0], trial::FormatOrder(layout.order),
         layout.page_size == 0 ? "sequence" : Cat(layout.page_size),
         Aliases(layout.names)});
    if (!layout.value_order.empty()) {
      layouts.push_back(
          {"  its value", trial::FormatOrder(layout.value_order)});
    }
  }
  Rows types = {{"Type", "aliases"}};
  for (const auto& names : trial::Types()) {
    types.push_back({names[0], Aliases(names)});
  }
  std::cout << trial::Tabulate(models) << "\n"
            << trial::Tabulate(layouts) << "\n"
            << trial::Tabulate(types);
  return kSuccess;
}

Command PresetsCommand() {
  return {.name = "presets",
          .summary = "List the models, layouts and types that have names",
          .run = Run};
}

const Subcommand kPresets(PresetsCommand);

}  // namespace
}  // namespace kvferry::cli
