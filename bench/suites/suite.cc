#include "bench/suites/suite.h"

#include <algorithm>

#include "agent/base/status.h"

namespace kvferry::bench {

std::string Point::Name(const std::string& without) const {
  std::string name;
  for (const auto& [axis, words] : labels) {
    if (axis != without) name += (name.empty() ? "" : ", ") + words;
  }
  return name;
}

void Suite::Add(const std::vector<Path>& paths, const std::string& name,
                const Case::Run& run) {
  for (const Path& path : paths) {
    const auto last =
        std::ranges::find(cases.rbegin(), cases.rend(), path, &Case::path);
    cases.insert(last == cases.rend() ? cases.end() : last.base(),
                 {name, path, run});
  }
}

std::vector<Suite> Suites(const Settings& settings) {
  std::vector<Suite> suites;
  for (const auto make :
       {TransferSuite, ConvertSuite, PagesSuite, DigestsSuite, ScaleSuite,
        SubmitSuite, LatencySuite, OverlapSuite, BorrowSuite, OutcomesSuite,
        ControlSuite, SidecarSuite}) {
    suites.push_back(make(settings));
  }
  return suites;
}

absl::Status RunCase(const Case& one, bool targets, Table& table) {
  const Path& path = one.path;
  Rows rows(1);
  rows[0]
      .Add("path", "path", Name(path))
      .Add("case", "case", one.name)
      .Add("transport", "", path.transport)
      .Add("memory", "", Name(path.memory))
      .Add("destination_memory", "", Name(path.destination()))
      .Add("copy_threads", "threads", path.copy_threads, Unit::kCount);
  KVFERRY_RETURN_IF_ERROR(one.run(path, rows));
  if (rows.size() > 1) rows.erase(rows.begin());
  for (Row& row : rows) {
    std::erase_if(row.cells, [&](const Cell& cell) {
      return !targets && (cell.key == "target" || cell.key == "met");
    });
  }
  table.rows.insert(table.rows.end(), rows.begin(), rows.end());
  return absl::OkStatus();
}

std::string Name(const Path& path) {
  if (path.destination() != Path{.memory = path.memory}.destination()) {
    return Cat(path.transport, " ", Name(path.memory), " to ",
               Name(path.destination()));
  }
  if (path.mapped()) return "shm mapped";
  if (path.memory == MemoryKind::kHost) return path.transport;
  return Cat(path.transport, " ", Name(path.memory));
}

Row& Another(Rows& rows, const std::string& name) {
  Row row;
  for (const Cell& cell : rows[0].cells) {
    row.cells.push_back(cell);
    if (cell.key == "case") row.cells.back() = {"case", "case", name, name};
    if (cell.key == "copy_threads") break;
  }
  return rows.emplace_back(std::move(row));
}

std::string OneRank(int64_t page_size) {
  return Cat("model=synthetic:layers=32:heads=1:dim=128:sglang:page=",
             page_size);
}

Workload OnePage(const Settings& settings, int layers) {
  const std::string pool = Cat(OneRank(16), ":layers=", layers);
  return {.source = pool,
          .destination = pool,
          .tokens = 16,
          .working_set = settings.size / 4};
}

Workload Relocation(const std::string& pool, int64_t bytes,
                    int64_t working_set) {
  return {.source = pool,
          .destination = pool,
          .bytes = bytes,
          .working_set = working_set};
}

}  // namespace kvferry::bench
