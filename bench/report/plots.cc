#include "bench/report/plots.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"

namespace kvferry::bench {
namespace {

// Told apart also with the common kinds of colour blindness.
constexpr const char* kColours[] = {"#2f7fc1", "#e69f00", "#009e73", "#cc79a7",
                                    "#56b4e9"};

// Lines past the colours differ in their dashes.
constexpr const char* kDashes[] = {"none", "6 3", "2 3", "8 3 2 3"};

// The frame of a curve, within a view of 560 by 280.
constexpr double kLeft = 64, kRight = 530, kTop = 12, kBottom = 232;
constexpr size_t kMostTicks = 8;

struct Line {
  std::string name;
  std::map<double, const Row*> rows;  // By x.
};

// For a label on an axis, and for where a value lies on it, from 0 to 1.
struct Scale {
  double Place(double value) const {
    return logarithmic ? std::log(value / least) / std::log(most / least)
                       : value / most;
  }

  bool logarithmic = false;
  double least = 0;
  double most = 0;
  std::map<double, std::string> ticks;
};

// From zero, in steps of 1, 2 or 5 times a power of ten.
Scale RateScale(double most) {
  const double power = std::pow(10, std::floor(std::log10(most / 5)));
  const double rough = most / 5 / power;
  const double step = power * (rough > 5 ? 10 : rough > 2 ? 5 : 2);
  const int steps = std::ceil(most / step);
  Scale scale{.most = steps * step};
  for (int i = 0; i <= steps; ++i) scale.ticks[i * step] = Cat(i * step);
  return scale;
}

// In powers of ten.
Scale TimeScale(double least, double most) {
  const int first = std::floor(std::log10(least));
  const int last = std::floor(std::log10(most)) + 1;
  Scale scale{true, std::pow(10, first), std::pow(10, last)};
  for (int power = first; power <= last; ++power) {
    scale.ticks[std::pow(10, power)] =
        power >= 0    ? Cat(std::pow(10, power), " s")
        : power >= -3 ? Cat(std::pow(10, power + 3), " ms")
                      : Cat(std::pow(10, power + 6), " µs");
  }
  return scale;
}

std::string Chart(const std::vector<Line>& lines, const Curve& curve,
                  const std::string& title, const std::string& key, Unit unit) {
  Scale across{.logarithmic = true};
  double least = INFINITY;
  double most = 0;
  for (const Line& line : lines) {
    for (const auto& [x, row] : line.rows) {
      across.ticks[x] = row->Text(curve.key);
      least = std::min(least, row->Number(key));
      most = std::max(most, row->Number(key));
    }
  }
  if (across.ticks.size() < 2 || !(least > 0)) return "";
  across.least = across.ticks.begin()->first;
  across.most = across.ticks.rbegin()->first;
  const Scale up =
      unit == Unit::kSeconds ? TimeScale(least, most) : RateScale(most);
  const auto x_of = [&](double x) {
    return std::lerp(kLeft, kRight, across.Place(x));
  };
  const auto y_of = [&](double y) {
    return std::lerp(kBottom, kTop, up.Place(y));
  };

  std::string html =
      Cat("<figure><figcaption>", title, " <span>by ", curve.name,
          R"(</span></figcaption><svg class=curve viewBox="0 0 560 280">)");
  constexpr char kText[] =
      R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)";
  constexpr char kRule[] = R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>)";
  for (const auto& [y, text] : up.ticks) {
    absl::StrAppendFormat(&html, kRule, kLeft, y_of(y), kRight, y_of(y));
    absl::StrAppendFormat(&html, kText, kLeft - 8, y_of(y) + 4, "end", text);
  }
  double free_from = 0;
  for (const auto& [x, text] : across.ticks) {
    if (x_of(x) < free_from) continue;
    free_from = x_of(x) + (kRight - kLeft) / kMostTicks - 1;
    absl::StrAppendFormat(&html, kRule, x_of(x), kTop, x_of(x), kBottom);
    absl::StrAppendFormat(&html, kText, x_of(x), kBottom + 18, "middle", text);
  }
  absl::StrAppendFormat(&html, kText, (kLeft + kRight) / 2, kBottom + 40,
                        "middle", curve.name);
  std::string legend;
  for (size_t i = 0; i < lines.size(); ++i) {
    const char* colour = kColours[i % std::size(kColours)];
    const std::string stroke =
        absl::StrFormat(R"(stroke="%s" stroke-dasharray="%s")", colour,
                        kDashes[i / std::size(kColours) % std::size(kDashes)]);
    std::string points;
    for (const auto& [x, row] : lines[i].rows) {
      const double y = y_of(row->Number(key));
      absl::StrAppendFormat(&points, "%.1f,%.1f ", x_of(x), y);
      absl::StrAppendFormat(
          &html,
          R"(<circle cx="%.1f" cy="%.1f" r="3" fill="%s"><title>%s</title></circle>)",
          x_of(x), y, colour, row->Text(key));
    }
    html += Cat("<polyline points=\"", points, "\" ", stroke, "/>\n");
    legend += Cat(R"(<span><svg><path d="M0 5H24" )", stroke, "/></svg>",
                  Escape(lines[i].name), "</span>");
  }
  return Cat(html, "</svg><div class=legend>", legend, "</div></figure>\n");
}

}  // namespace

std::string Escape(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string Bars(const Table& table, const Plot& plot) {
  double most = 0;
  bool marked = false;
  std::vector<std::string> paths;
  std::map<std::string, std::vector<const Row*>> groups;
  for (const Row& row : table.rows) {
    if (!std::isfinite(row.Number(plot.key))) continue;
    most = std::fmax(std::max(most, row.Number(plot.key)),
                     row.Number(plot.mark_key));
    marked |= row.Find(plot.mark_key) != nullptr;
    std::string path =
        Cat(row.Text("path"), ", copy threads: ", row.Text("copy_threads"));
    if (!groups.contains(path)) paths.push_back(path);
    groups[path].push_back(&row);
  }
  if (most <= 0) return "";
  std::string html = Cat("<figure><figcaption>", Escape(plot.title));
  if (marked)
    html += Cat(" <span>(the mark is the ", plot.mark_name, ")</span>");
  html += "</figcaption><div class=bars>\n";
  for (size_t i = 0; i < paths.size(); ++i) {
    html += Cat("<b>", Escape(paths[i]), "</b>\n");
    for (const Row* row : groups[paths[i]]) {
      absl::StrAppendFormat(
          &html,
          R"(<span>%s</span><svg aria-hidden="true"><rect y="2" height="14" )"
          R"(rx="2" width="%.2f%%" fill="%s"/>)",
          Escape(row->Text("case")), 100 * row->Number(plot.key) / most,
          kColours[i % std::size(kColours)]);
      if (row->Find(plot.mark_key) != nullptr) {
        absl::StrAppendFormat(&html,
                              R"(<line x1="%1$.2f%%" x2="%1$.2f%%" y2="18"/>)",
                              100 * row->Number(plot.mark_key) / most);
      }
      html += Cat("</svg><output>", Escape(row->Text(plot.key)), "</output>\n");
    }
  }
  return html + "</div></figure>\n";
}

std::string Lines(const Table& table, const Curve& curve) {
  std::vector<Line> lines;
  for (const Row& row : table.rows) {
    const auto rest = row.lines.find(curve.key);
    if (rest == row.lines.end()) continue;
    std::string name = row.Text("path");
    if (!rest->second.empty()) name += ", " + rest->second;
    if (std::ranges::any_of(table.rows, [&](const Row& other) {
          return other.Text("copy_threads") != row.Text("copy_threads");
        })) {
      name += ", copy threads: " + row.Text("copy_threads");
    }
    auto line = std::ranges::find(lines, name, &Line::name);
    if (line == lines.end()) line = lines.insert(line, Line{name});
    line->rows[row.Number(curve.key)] = &row;
  }
  return Chart(lines, curve, "Gbit/s", "gigabits_per_second", Unit::kNumber) +
         Chart(lines, curve, "Median latency", "p50_seconds", Unit::kSeconds);
}

}  // namespace kvferry::bench
