#include "trial/rig/measure.h"

#include <algorithm>
#include <cmath>

#include "agent/base/status.h"

namespace kvferry::trial {

double Percentile(std::vector<double> samples, double percent) {
  std::ranges::sort(samples);
  const size_t rank = std::ceil(percent * samples.size() / 100);
  return samples[std::max<size_t>(rank, 1) - 1];
}

std::vector<double> Series::Each(double Round::* figure) const {
  std::vector<double> samples;
  samples.reserve(rounds.size());
  for (const Round& round : rounds) samples.push_back(round.*figure);
  return samples;
}

std::vector<double> Series::Latencies() const {
  std::vector<double> all;
  for (const Round& round : rounds) {
    all.insert(all.end(), round.latencies.begin(), round.latencies.end());
  }
  return all;
}

double Series::CpuSecondsPerGb() const {
  return Median(Each(&Round::cpu_seconds)) / last().bytes * 1e9;
}

absl::StatusOr<Measured> Interleave(const std::vector<Flow*>& flows,
                                    int64_t rounds, std::span<Ceiling> ceilings,
                                    std::chrono::seconds duration) {
  for (Flow* flow : flows) KVFERRY_RETURN_IF_ERROR(flow->WarmUp());
  Measured measured{.series = std::vector<Series>(flows.size())};
  measured.ceiling_seconds.resize(ceilings.size());
  const auto end = std::chrono::steady_clock::now() + duration;
  for (int64_t round = 0;
       round < kMostRounds &&
       (round < rounds || std::chrono::steady_clock::now() < end);
       ++round) {
    for (size_t i = 0; i < ceilings.size(); ++i) {
      KVFERRY_ASSIGN_OR_RETURN(measured.ceiling_seconds[i].emplace_back(),
                               ceilings[i].Run());
    }
    for (size_t i = 0; i < flows.size(); ++i) {
      KVFERRY_ASSIGN_OR_RETURN(measured.series[i].rounds.emplace_back(),
                               flows[i]->Run());
    }
  }
  for (const Flow* flow : flows) KVFERRY_RETURN_IF_ERROR(flow->Check());
  return measured;
}

absl::StatusOr<Stage> Stage::Create(const Site& site, const Path& path,
                                    const std::vector<Workload>& workloads,
                                    int peers) {
  Stage stage;
  KVFERRY_ASSIGN_OR_RETURN(stage.link, Link::Create(site, path, peers));
  for (const Workload& workload : workloads) {
    KVFERRY_ASSIGN_OR_RETURN(stage.flows.emplace_back(),
                             Flow::Open(*stage.link, workload));
  }
  return stage;
}

std::vector<Flow*> Stage::All() const {
  std::vector<Flow*> all;
  all.reserve(flows.size());
  for (const auto& flow : flows) all.push_back(flow.get());
  return all;
}

Stats operator-(Stats after, const Stats& before) {
  for (const auto& [name, value] : before) after[name] -= value;
  return after;
}

}  // namespace kvferry::trial
