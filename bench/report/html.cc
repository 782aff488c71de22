#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "bench/report/plots.h"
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
body { font: 15px/1.5 system-ui, sans-serif; max-width: 78rem;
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
.bars svg { width: 100%; height: 18px; overflow: visible }
.bars line { stroke: currentColor; stroke-width: 2 }
.curve { width: 100%; font-size: 12px; fill: currentColor }
.curve line { stroke: var(--soft) }
.curve polyline { fill: none; stroke-width: 2 }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; font-size: 13px }
.legend svg { width: 24px; height: 10px; margin-right: .3rem; stroke-width: 2 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px }
td { white-space: nowrap }
td:nth-child(2) { white-space: normal }
th, td { padding: .25rem .55rem; text-align: right;
  border-bottom: 1px solid var(--soft) }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left }
td, output { font-variant-numeric: tabular-nums }
.missed { color: #d6402b; font-weight: 600 }
</style>
<h1>kvferry bench</h1>
)";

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
    html += Cat("<dt>", Escape(absl::StrReplaceAll(key, {{"_", " "}})),
                "</dt><dd>", Escape(text), "</dd>\n");
  }
  html += "</dl>\n";
  for (const Failure& failure : results.failures) {
    html +=
        Cat("<p class=missed>Failed: ", Escape(failure.ToString()), "</p>\n");
  }
  for (const Table& table : results.tables) {
    html += Cat("<h2>", Escape(table.title), "</h2>\n<p>", Escape(table.method),
                "</p>\n<div class=plots>\n");
    for (const Curve& curve : table.curves) html += Lines(table, curve);
    for (const Plot& plot : table.plots) html += Bars(table, plot);
    html += "</div>\n" + Grid(table);
  }
  return html + "</html>\n";
}

}  // namespace kvferry::bench
