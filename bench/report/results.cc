#include "bench/report/results.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

Row& Judge(Row& row, const char* sign, double target, Unit unit, bool met) {
  row.cells.push_back(
      {"target", "target", target, sign + Format(target, unit)});
  row.cells.push_back({"met", "met", met, met ? "yes" : "NO"});
  return row;
}

// One cell for each key, in an order that agrees with the rows' own.
void AddColumns(const Table& table, std::vector<const Cell*>& columns) {
  for (const Row& row : table.rows) {
    auto next = columns.begin();
    for (const Cell& cell : row.cells) {
      const auto known = std::ranges::find(columns, cell.key, &Cell::key);
      next = 1 + (known != columns.end() ? known : columns.insert(next, &cell));
    }
  }
}

struct CsvField {
  std::string operator()(std::string text) const {
    // A spreadsheet would run it as a formula.
    if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
    if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
    return Cat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
  }
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(int64_t count) const { return Cat(count); }
  std::string operator()(double number) const { return Cat(number); }
};

}  // namespace

std::string Format(double value, Unit unit) {
  switch (unit) {
    case Unit::kCount:
      return FormatCount(value);
    case Unit::kBytes:
      return FormatBytes(value);
    case Unit::kSeconds:
      return FormatSeconds(value);
    case Unit::kNumber:
      break;
  }
  return absl::StrFormat("%.*f",
                         value > 0 && value < 0.1 ? 3
                         : value < 1000           ? 2
                                                  : 0,
                         value);
}

std::string Failure::ToString() const {
  return Cat(suite, ", ", name, ", ", path, ": ", error);
}

Row& Row::Add(std::string key, std::string heading, std::string text) {
  cells.push_back({std::move(key), std::move(heading), text, std::move(text)});
  return *this;
}

Row& Row::Add(std::string key, std::string heading, double value, Unit unit) {
  cells.push_back(
      {std::move(key), std::move(heading), value, Format(value, unit)});
  if (unit == Unit::kCount || unit == Unit::kBytes) {
    cells.back().value = static_cast<int64_t>(value);
  }
  return *this;
}

Row& Row::AtLeast(double target) {
  return Judge(*this, "≥ ", target, Unit::kNumber,
               Number(cells.back().key) >= target);
}

Row& Row::AtMost(double target, Unit unit, const std::string& key) {
  const double value = Number(key.empty() ? cells.back().key : key);
  return Judge(*this, "≤ ", target, unit, value <= target);
}

const Cell* Row::Find(const std::string& key) const {
  const auto found = std::ranges::find(cells, key, &Cell::key);
  return found == cells.end() ? nullptr : &*found;
}

std::string Row::Text(const std::string& key) const {
  const Cell* cell = Find(key);
  return cell == nullptr ? "" : cell->text;
}

double Row::Number(const std::string& key) const {
  const Cell* cell = Find(key);
  if (cell == nullptr) return NAN;
  if (const auto* count = std::get_if<int64_t>(&cell->value)) return *count;
  const auto* number = std::get_if<double>(&cell->value);
  return number == nullptr ? NAN : *number;
}

std::vector<std::vector<std::string>> Table::Grid() const {
  std::vector<const Cell*> columns;
  AddColumns(*this, columns);
  std::vector<std::vector<std::string>> grid(rows.size() + 1);
  for (const Cell* column : columns) {
    if (column->heading.empty()) continue;
    grid[0].push_back(column->heading);
    for (size_t i = 0; i < rows.size(); ++i) {
      grid[i + 1].push_back(rows[i].Text(column->key));
    }
  }
  return grid;
}

std::string ToText(const Table& table) {
  return Cat(table.title, "\n\n", Tabulate(table.Grid()), "\n",
             Wrap(table.method, 0), "\n");
}

std::string ToCsv(const Results& results) {
  std::vector<const Cell*> columns;
  for (const Table& table : results.tables) AddColumns(table, columns);
  std::string text = "suite";
  for (const Cell* column : columns) text += "," + column->key;
  for (const Table& table : results.tables) {
    for (const Row& row : table.rows) {
      text += "\n" + table.suite;
      for (const Cell* column : columns) {
        const Cell* cell = row.Find(column->key);
        text += ',';
        if (cell != nullptr) text += std::visit(CsvField(), cell->value);
      }
    }
  }
  return text + "\n";
}

}  // namespace kvferry::bench
