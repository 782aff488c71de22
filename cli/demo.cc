// `kvferry demo`: one transfer of each outcome, and a refusal.
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/str_format.h"
#include "agent/base/status.h"
#include "cli/command.h"
#include "trial/rig/measure.h"
#include "trial/text.h"

namespace kvferry::cli {
namespace {

using trial::Flow;
using trial::FormatBytes;
using trial::FormatCount;
using trial::FormatSeconds;
using trial::Link;

constexpr char kPrefill[] = "llama-3.1-8b:vllm:bf16";
constexpr char kOtherEngine[] = "sglang:tp2:page=64:fp8:scale=0.5";
constexpr int64_t kTokens = 1000;
constexpr int kRounds = 5;

// ANSI styles.
constexpr char kBold[] = "1";
constexpr char kDim[] = "2";
constexpr char kGreen[] = "32";
constexpr char kCyan[] = "1;36";
constexpr char kYellow[] = "1;33";

std::string Paint(const char* style, const std::string& text) {
  const char* plain = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (plain != nullptr && *plain != '\0') ||
      terminal == nullptr || terminal == std::string("dumb")) {
    return text;
  }
  return Cat("\033[", style, "m", text, "\033[0m");
}

void Line(const char* label, const std::string& text, const char* style = "0") {
  std::cout << Paint(kDim, absl::StrFormat("   %-9s", label))
            << Paint(style, trial::Wrap(text, 12)) << "\n"
            << std::flush;
}

void Heading(int number, const char* text) {
  std::cout << "\n" << Paint(kBold, Cat(number, ". ", text)) << "\n";
}

// The summary without the model, which never changes here.
std::string Pool(const trial::PoolSpec& spec) {
  return spec.Summary().substr(spec.model.size() + 2);
}

absl::Status Introduce(const Link& link) {
  KVFERRY_ASSIGN_OR_RETURN(const auto spec, trial::ParseSpec(kPrefill));
  std::cout
      << Paint(kBold, "kvferry demo")
      << ": a KV cache goes from a prefill process to a decode process\n\n";
  Line("Model",
       Cat(spec.model, ": ", spec.layers, " layers, ", spec.parts[0].heads,
           " KV heads of dim ", spec.parts[0].dim));
  Line("Request", Cat(FormatCount(kTokens), " tokens, ",
                      FormatBytes(kTokens * spec.TokenBytes()),
                      " of made-up values in shuffled pages"));
  Line("Prefill",
       Cat("process ", link.prefill().child()->pid(), ", with ", Pool(spec)));
  Line("Decode", Cat("process ", getpid()));
  return absl::OkStatus();
}

absl::Status Borrow(const Link& link) {
  KVFERRY_ASSIGN_OR_RETURN(
      const auto flow,
      Flow::Open(link, {.source = kPrefill, .tokens = kTokens}));
  KVFERRY_RETURN_IF_ERROR(flow->Borrow(/*check=*/true).status());
  std::vector<double> seconds(kRounds);
  for (double& took : seconds) {
    KVFERRY_ASSIGN_OR_RETURN(took, flow->Borrow(/*check=*/false));
  }
  KVFERRY_ASSIGN_OR_RETURN(Stats stats, link.GetStats());
  Line("Outcome", "direct", kCyan);
  Line("Plan", "map prefill's pool, and read the pages where they lie");
  Line("Moved", Cat(FormatBytes(stats["byte_copy_bytes"] +
                                stats["relayout_bytes"] + stats["cast_bytes"]),
                    "; ready in ", FormatSeconds(trial::Median(seconds))));
  Line("Checked", "every byte is right", kGreen);
  return absl::OkStatus();
}

absl::Status Pull(const Link& link, const char* destination, bool lossy) {
  KVFERRY_ASSIGN_OR_RETURN(const auto flow,
                           Flow::Open(link, {.source = kPrefill,
                                             .destination = destination,
                                             .tokens = kTokens,
                                             .lossy = lossy}));
  const trial::Route& route = flow->prepared().route;
  Line("Into", Pool(flow->prepared().destination));
  KVFERRY_ASSIGN_OR_RETURN(const auto measured,
                           trial::Interleave({flow.get()}, kRounds));
  const trial::Series& series = measured.series[0];
  const Report& report = series.last().report;
  Line("Outcome", report.mode, kCyan);
  Line("Reason", report.reason);
  std::string plan;
  for (const trial::Read& read : route.reads) {
    plan += Cat("rank ", read.destination_rank, " reads heads ",
                read.first_head, "-", read.last_head, ", ");
  }
  Line("Plan", Cat(plan, "in pieces of ", FormatBytes(route.piece_bytes)));
  Line("Moved",
       Cat(FormatBytes(series.last().bytes), " over ", report.transport, " in ",
           FormatSeconds(series.Seconds()), ": ",
           absl::StrFormat("%.1f GB/s, ", series.GigabytesPerSecond()),
           FormatCount(series.TokensPerSecond() / 1000), "k tokens/s"));
  Line("Checked", "every byte is right", kGreen);
  return absl::OkStatus();
}

absl::Status Refuse(const Link& link) {
  KVFERRY_ASSIGN_OR_RETURN(const auto flow,
                           Flow::Open(link, {.source = kPrefill,
                                             .destination = kOtherEngine,
                                             .tokens = kTokens,
                                             .lossy = false}));
  KVFERRY_ASSIGN_OR_RETURN(const trial::Flight flight, flow->Start());
  absl::Status refusal;
  for (const Transfer& transfer : flight.transfers) {
    refusal = transfer.Wait().status();
    if (!absl::IsFailedPrecondition(refusal)) {
      return absl::InternalError(
          Cat("expected a refusal, but got ", refusal.ToString()));
    }
  }
  KVFERRY_RETURN_IF_ERROR(flow->CheckUntouched());
  Line("Outcome", "refusal", kYellow);
  Line("Reason", std::string(refusal.message()));
  Line("Checked", "no byte was written", kGreen);
  return absl::OkStatus();
}

absl::StatusOr<int> Run() {
  KVFERRY_ASSIGN_OR_RETURN(
      const auto link,
      Link::Create({}, {.memory = trial::MemoryKind::kShared}));
  KVFERRY_RETURN_IF_ERROR(Introduce(*link));
  Heading(1, "Decode borrows the pages");
  KVFERRY_RETURN_IF_ERROR(Borrow(*link));
  Heading(2, "Decode pulls them into a pool of the same kind");
  KVFERRY_RETURN_IF_ERROR(Pull(*link, kPrefill, /*lossy=*/false));
  Heading(3, "Decode pulls them into another layout, TP, page size and type");
  KVFERRY_RETURN_IF_ERROR(Pull(*link, kOtherEngine, /*lossy=*/true));
  Heading(4, "The same again, without allowing the loss of precision");
  KVFERRY_RETURN_IF_ERROR(Refuse(*link));
  std::cout << "\nTimes are medians of " << kRounds << ", after first contact. "
            << "Try next:\n   kvferry explain llama-3.1-70b:vllm:tp8 sglang:tp2"
               "\n   kvferry bench\n";
  return kSuccess;
}

Command DemoCommand() {
  return {.name = "demo",
          .summary = "Move a KV cache between two processes, in every way",
          .footer = "It needs no GPU and no download, and about 400 MiB.",
          .run = Run};
}

const Subcommand kDemo(DemoCommand);

}  // namespace
}  // namespace kvferry::cli
