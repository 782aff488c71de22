// What a run of the benchmark found, in a form that every output can show.
#ifndef KVFERRY_BENCH_REPORT_RESULTS_H_
#define KVFERRY_BENCH_REPORT_RESULTS_H_

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "trial/text.h"

namespace kvferry::bench {

using namespace trial;  // NOLINT(google-build-using-namespace)

enum class Unit { kCount, kBytes, kSeconds, kNumber };

struct Cell {
  std::string key;      // In JSON and CSV.
  std::string heading;  // For people. Empty keeps the cell to JSON and CSV.
  std::variant<std::string, int64_t, double, bool> value;
  std::string text;  // The value, for people.
};

struct Row {
  Row& Add(std::string key, std::string heading, std::string text);
  Row& Add(std::string key, std::string heading, double value, Unit unit);

  // Adds the cells "target" and "met", for the value that was added last,
  // or for that of `key`.
  Row& AtLeast(double target);
  Row& AtMost(double target, Unit unit = Unit::kNumber,
              const std::string& key = "");

  const Cell* Find(const std::string& key) const;
  std::string Text(const std::string& key) const;
  double Number(const std::string& key) const;  // NaN where there is none.

  std::vector<Cell> cells;
};

// A bar for each row that has `key`, with a mark at `mark_key`.
struct Plot {
  std::string title;
  std::string key;
  std::string mark_key = "target";
  std::string mark_name = "target";
};

struct Table {
  std::string suite;
  std::string title;
  std::string method;
  std::vector<Plot> plots;
  std::vector<Row> rows;

  // The heading, then each row's text, for the cells that people see.
  std::vector<std::vector<std::string>> Grid() const;
};

struct Results {
  std::vector<std::pair<std::string, std::string>> setting;  // Machine, date...
  std::vector<Table> tables;
};

// Version, command, time and hardware of this run.
std::vector<std::pair<std::string, std::string>> DescribeSetting();

std::string ToText(const Table& table);
std::string ToJson(const Results& results);
std::string ToCsv(const Results& results);
std::string ToHtml(const Results& results);  // Needs no other file.

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_REPORT_RESULTS_H_
