// The figures of the HTML page. Each is empty where there is nothing to draw.
#ifndef KVFERRY_BENCH_REPORT_PLOTS_H_
#define KVFERRY_BENCH_REPORT_PLOTS_H_

#include <string>

#include "bench/report/results.h"

namespace kvferry::bench {

std::string Escape(const std::string& text);

// Bars from zero, grouped and coloured by path.
std::string Bars(const Table& table, const Plot& plot);

// Two figures, of the rate and of the latency.
std::string Lines(const Table& table, const Curve& curve);

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_REPORT_PLOTS_H_
