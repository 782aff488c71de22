#include "nlohmann/json.hpp"

#include "bench/report/results.h"

namespace kvferry::bench {

std::string ToJson(const Results& results) {
  using Json = nlohmann::ordered_json;
  Json all = {{"setting", Json::object()},
              {"methods", Json::object()},
              {"results", Json::array()},
              {"failures", Json::array()}};
  for (const auto& [suite, path, name, error] : results.failures) {
    all["failures"].push_back(
        {{"suite", suite}, {"path", path}, {"case", name}, {"error", error}});
  }
  for (const auto& [key, text] : results.setting) all["setting"][key] = text;
  for (const Table& table : results.tables) {
    all["methods"][table.title] = table.method;
    for (const Row& row : table.rows) {
      Json& result = all["results"].emplace_back();
      result["suite"] = table.suite;
      for (const Cell& cell : row.cells) {
        std::visit([&](const auto& value) { result[cell.key] = value; },
                   cell.value);
      }
    }
  }
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace kvferry::bench
