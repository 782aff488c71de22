// What registration and negotiation spend in the planner, for 80 layers.
#include <cstdint>
#include <memory>
#include <vector>

#include "agent/plan/cover.h"
#include "agent/plan/overlap.h"
#include "agent/plan/plan.h"
#include "agent/plan/survey.h"
#include "bench/pools/arrange.h"
#include "benchmark/benchmark.h"

namespace kvferry::bench {
namespace {

constexpr char kModel[] = "llama-3.1-70b";

PoolSpec Spec(const char* words) {
  const PoolSpec model = ParseSpec(kModel).value();
  return ParseSpec(words, &model).value();
}

std::vector<Part> Views(const char* words, int rank, int64_t pages) {
  const PoolSpec spec = Spec(words);
  return Arrangement::Create(spec, rank, pages, spec.page_size)
      .value()
      .Nowhere();
}

std::shared_ptr<const plan::Geometry> Geometry(const char* words,
                                               int rank = 0) {
  return plan::SurveyViews(kModel, Views(words, rank, 4096)).value().geometry;
}

// The argument is the pool's pages, which should make no difference.
void Register(benchmark::State& state, const char* words) {
  const std::vector<Part> parts = Views(words, 0, state.range(0));
  while (state.KeepRunning()) {
    const auto survey = plan::SurveyViews(kModel, parts);
    if (!survey.ok() || !plan::CheckNoOverlap(*survey->geometry).ok()) {
      state.SkipWithError("the pool was refused");
    }
  }
}
BENCHMARK_CAPTURE(Register, per_layer, "vllm")->Arg(100)->Arg(100000);
BENCHMARK_CAPTURE(Register, cross_layer, "blhnc")->Arg(100)->Arg(100000);

void MakePlan(benchmark::State& state, const char* from, const char* to) {
  const auto source = Geometry(from);
  const auto destination = Geometry(to);
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(plan::MakePlan(source, destination).value());
  }
}
BENCHMARK_CAPTURE(MakePlan, relocate, "vllm", "vllm");
BENCHMARK_CAPTURE(MakePlan, relayout, "vllm", "sglang:page=64");
BENCHMARK_CAPTURE(MakePlan, split_keys, "nhd", "rocm");
BENCHMARK_CAPTURE(MakePlan, scaled_cast, "vllm", "vllm:fp8:scale=0.3");

// Deals the heads of one decode rank among all prefill ranks.
void Cover(benchmark::State& state, const char* from) {
  const auto destination = Geometry("vllm");
  std::vector<plan::PlanPtr> plans(Spec(from).ranks());
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    plans[rank] = plan::MakePlan(Geometry(from, rank), destination).value();
  }
  const plan::Selection wanted = plan::Everything(*destination);
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(
        plan::Cover(*destination, wanted, plans, 0).value());
  }
}
BENCHMARK_CAPTURE(Cover, tp1, "vllm");
BENCHMARK_CAPTURE(Cover, tp8, "vllm:tp8");
BENCHMARK_CAPTURE(Cover, tp16_pp4, "vllm:tp16:pp4");

}  // namespace
}  // namespace kvferry::bench

BENCHMARK_MAIN();
