// What a run of the benchmark found, in a form that every output can show.
#ifndef KVFERRY_BENCH_REPORT_RESULTS_H_
#define KVFERRY_BENCH_REPORT_RESULTS_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "trial/rig/machine.h"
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
  // By the key of each Curve that it is on: what sets its line apart.
  std::map<std::string, std::string> lines;
};

// A bar for each row that has `key`, with a mark at `mark_key`.
struct Plot {
  std::string title;
  std::string key;
  std::string mark_key = "target";
  std::string mark_name = "target";
};

// Rate and latency against the cell `key`.
struct Curve {
  std::string key;
  std::string name;
};

struct Table {
  std::string suite;
  std::string title;
  std::string method;
  std::vector<Plot> plots;
  std::vector<Curve> curves;
  std::vector<Row> rows;

  // The heading, then each row's text, for the cells that people see.
  std::vector<std::vector<std::string>> Grid() const;
};

struct Failure {
  std::string suite, path, name, error;

  std::string ToString() const;
};

struct Results {
  Facts setting;
  std::vector<Table> tables;
  std::vector<Failure> failures;
};

std::string Format(double value, Unit unit);

std::string ToText(const Table& table);
std::string ToJson(const Results& results);
std::string ToCsv(const Results& results);
std::string ToHtml(const Results& results);  // Needs no other file.

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_REPORT_RESULTS_H_
