#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "bench/report/results.h"

namespace kvferry::bench {
namespace {

constexpr char kHead[] = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>kvferry bench</title>
<style>
:root { color-scheme: light dark; --soft: #8885; --dim: #767d87 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 0; padding-top: 1rem; border-top: 1px solid var(--soft) }
p { max-width: 50rem }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem }
dt, figcaption span { color: var(--dim); font-weight: normal }
dd { margin: 0; overflow-wrap: anywhere }
.plots { display: flex; flex-wrap: wrap; gap: 1rem 3rem; margin: 1.5rem 0 }
figure { flex: 1 1 28rem; margin: 0; max-width: 52rem }
figcaption { font-weight: 600 }
.bars { display: grid; grid-template-columns: fit-content(45%) 1fr max-content;
  gap: 3px .75rem; align-items: center; font-size: 13px }
.bars b { grid-column: 1 / -1; margin-top: .5rem }
.bars output { text-align: right }
svg { width: 100%; height: 18px; overflow: visible }
line { stroke: currentColor; stroke-width: 2 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; white-space: nowrap }
th, td { padding: .25rem .55rem; text-align: right;
  border-bottom: 1px solid var(--soft) }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
td, output { font-variant-numeric: tabular-nums }
.missed { color: #d6402b; font-weight: 600 }
</style>
<h1>kvferry bench</h1>
)";

// Told apart also with the common kinds of colour blindness.
constexpr const char* kColours[] = {"#2f7fc1", "#e69f00", "#009e73", "#cc79a7",
                                    "#56b4e9"};

std::string Escape(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// Bars from zero, grouped and coloured by path.
std::string Figure(const Table& table, const Plot& plot) {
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

std::string Grid(const Table& table) {
  std::string html = "<div class=scroll><table>\n";
  const char* tag = "th";
  for (const auto& row : table.Grid()) {
    html += "<tr>";
    for (const std::string& text : row) {
      html += Cat("<", tag, text == "NO" ? " class=missed>" : ">", Escape(text),
                  "</", tag, ">");
    }
    html += "</tr>\n";
    tag = "td";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string ToHtml(const Results& results) {
  std::string html = Cat(kHead, "<dl>\n");
  for (const auto& [key, text] : results.setting) {
    html += Cat("<dt>", absl::StrReplaceAll(key, {{"_", " "}}), "</dt><dd>",
                Escape(text), "</dd>\n");
  }
  html += "</dl>\n";
  for (const Table& table : results.tables) {
    html += Cat("<h2>", Escape(table.title), "</h2>\n<p>", Escape(table.method),
                "</p>\n<div class=plots>\n");
    for (const Plot& plot : table.plots) html += Figure(table, plot);
    html += "</div>\n" + Grid(table);
  }
  return html + "</html>\n";
}

}  // namespace kvferry::bench
