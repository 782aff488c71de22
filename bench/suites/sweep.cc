#include "bench/suites/sweep.h"

#include <algorithm>
#include <functional>

#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "trial/pools/pool_file.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

using List = Sweep::List;

constexpr size_t kMaxPoints = 1000;
constexpr int64_t kMostInRange = int64_t{1} << 40;
constexpr int64_t kRowBytes = 256;  // One token of one head, in OneRank.

List Or(const List& given, const List& otherwise) {
  return given.empty() ? otherwise : given;
}

// The two sides of "SOURCE:DESTINATION", or one value twice.
std::pair<std::string, std::string> Sides(const std::string& value) {
  const size_t colon = value.find(':');
  return {value.substr(0, colon), value.substr(colon + 1)};
}

// Replaces each range by its steps. Setters check the values.
List Steps(const List& values) {
  List steps;
  for (const std::string& value : values) {
    const size_t dash = value.find('-');
    const auto first = ParseNumber("", value.substr(0, dash), 1, kMostInRange);
    const auto last = ParseNumber("", value.substr(dash + 1), 1, kMostInRange);
    if (!first.ok() || !last.ok() || *first > *last) {
      steps.push_back(value);
      continue;
    }
    for (int64_t step = *first; step < *last; step *= 2)
      steps.push_back(Cat(step));
    steps.push_back(Cat(*last));
  }
  return steps;
}

// Sets a value in a point, and gives the words for it in the point's name.
using Setter =
    std::function<absl::StatusOr<std::string>(Point&, const std::string&)>;

struct Axis {
  std::string name;
  List values;
  Setter set;
};

absl::Status Multiply(std::vector<Point>& points, const Axis& axis) {
  if (axis.values.empty()) return absl::OkStatus();
  if (points.size() * axis.values.size() > kMaxPoints) {
    return Invalid("the sweep has more than ", kMaxPoints, " combinations");
  }
  std::vector<Point> product;
  for (const Point& base : points) {
    for (const std::string& value : axis.values) {
      Point& point = product.emplace_back(base);
      KVFERRY_ASSIGN_OR_RETURN(const std::string words, axis.set(point, value));
      point.labels.push_back({axis.name, Printable(words)});
    }
  }
  points = std::move(product);
  return absl::OkStatus();
}

absl::StatusOr<std::string> SetModel(Point& point, const std::string& value) {
  KVFERRY_ASSIGN_OR_RETURN(const PoolDraft pool, ReadPool(value));
  point.workload.source = point.workload.destination = ToWords(pool);
  return pool.model.empty() ? value : pool.model;
}

Axis Pools(const std::string& key, const List& values,
           const std::string& label) {
  return {key, values, [=](Point& point, const std::string& value) {
            const auto [from, to] = Sides(value);
            point.workload.source += Cat(":", key, "=", from);
            point.workload.destination += Cat(":", key, "=", to);
            return label + (from == to ? from : Cat(from, " to ", to));
          }};
}

absl::StatusOr<std::string> SetPiece(Point& point, const std::string& value) {
  KVFERRY_ASSIGN_OR_RETURN(point.piece,
                           ParseNumber("--piece", value, 2, 1 << 30));
  const int64_t row = std::min(point.piece, kRowBytes);
  if (point.piece % row != 0 || row % 2 != 0) {
    return Invalid("--piece is ", point.piece, ", but must be a multiple of ",
                   kRowBytes, ", or an even number below that");
  }
  point.workload.source = point.workload.destination =
      Cat(OneRank(point.piece / row), ":dim=", row / 2);
  return FormatBytes(point.piece) + " pieces";
}

Setter SetCount(const char* option, int64_t most, const char* label,
                void (*set)(Point&, int64_t)) {
  return [=](Point& point,
             const std::string& value) -> absl::StatusOr<std::string> {
    KVFERRY_ASSIGN_OR_RETURN(const int64_t count,
                             ParseNumber(option, value, 1, most));
    set(point, count);
    return FormatCount(count) + label;
  };
}

void SetSize(Point& point, int64_t size) {
  Workload& workload = point.workload;
  workload.bytes = size / workload.concurrency / point.peers;
  if (point.piece == 0 || workload.tokens > 0) return;
  // A request fills a page at least, so long pieces need fewer layers.
  const int64_t layer = 2 * point.piece;
  workload.bytes = std::max(workload.bytes, layer);
  workload.source +=
      Cat(":layers=", std::min<int64_t>(workload.bytes / layer, 32));
  workload.destination = workload.source;
}

}  // namespace

bool Sweep::HasGeometry() const {
  return !(model.empty() && layout.empty() && tp.empty() && pp.empty() &&
           cp.empty() && token_block.empty() && page_size.empty() &&
           dtype.empty());
}

bool Sweep::HasPoints() const {
  return HasGeometry() || !(piece.empty() && tokens.empty() &&
                            concurrency.empty() && peers.empty());
}

absl::StatusOr<std::vector<Point>> Points(const Sweep& sweep, int64_t size) {
  if (sweep.HasGeometry() && !sweep.piece.empty()) {
    return Invalid("--piece chooses the pools itself, so it does not go with ",
                   "--model, --layout, --tp, --pp, --cp, --token-block, "
                   "--page-size or --dtype");
  }
  const Axis axes[] = {
      {"piece_bytes",
       sweep.HasGeometry() ? List()
                           : Steps(Or(sweep.piece, {"256", "4k", "32k"})),
       SetPiece},
      {"model", sweep.model, SetModel},
      Pools("layout", sweep.layout, ""),
      Pools("tp", sweep.tp, "TP "),
      Pools("pp", sweep.pp, "PP "),
      Pools("cp", sweep.cp, "CP "),
      Pools("token_block", sweep.token_block, "blocks of "),
      Pools("page_size", sweep.page_size, "pages of "),
      Pools("dtype", sweep.dtype, ""),
      {"tokens", Steps(sweep.tokens),
       SetCount("--tokens", plan::kMaxTokens, " tokens",
                [](Point& p, int64_t n) { p.workload.tokens = n; })},
      {"concurrency", Steps(sweep.concurrency),
       SetCount("--concurrency", 1024, " at once",
                [](Point& p, int64_t n) { p.workload.concurrency = n; })},
      {"peers", Steps(sweep.peers),
       SetCount("--peers", Child::kMax, " peers",
                [](Point& p, int64_t n) { p.peers = n; })},
  };
  std::vector<Point> points = {{.workload = {.working_set = size}}};
  for (const Axis& axis : axes) KVFERRY_RETURN_IF_ERROR(Multiply(points, axis));
  for (Point& point : points) {
    SetSize(point, size);
    const auto prepared = Prepare(point.workload);
    KVFERRY_RETURN_IF_ERROR(Annotate(point.Name(), prepared.status()));
    if (prepared->route.refused()) {
      return Invalid(point.Name(), ": ", prepared->route.reason);
    }
    if (points.size() == 1) break;
    Point common = point;
    const auto varies = [&](const Point::Label& label) {
      return std::ranges::find(axes, label.axis, &Axis::name)->values.size() >
             1;
    };
    std::erase_if(common.labels, varies);
    std::erase_if(point.labels, std::not_fn(varies));
    point.common = common.Name();
  }
  return points;
}

absl::StatusOr<std::vector<Path>> Paths(const Sweep& sweep, bool one_host) {
  const List known = {"shm", "tcp", "grpc", "rdma", "cuda-ipc"};
  std::vector<Path> paths;
  for (const std::string& transport :
       Or(sweep.transport, one_host ? List{"shm", "tcp"} : List{"tcp"})) {
    KVFERRY_ASSIGN_OR_RETURN(const size_t index,
                             Choose("transport", transport, known));
    Path path{known[index]};
    const auto [prefill_gpu, decode_gpu] = Sides(sweep.gpu);
    KVFERRY_ASSIGN_OR_RETURN(path.prefill_gpu,
                             ParseNumber("--gpu", prefill_gpu, 0, 1024));
    KVFERRY_ASSIGN_OR_RETURN(path.decode_gpu,
                             ParseNumber("--gpu", decode_gpu, 0, 1024));
    const bool maps = path.transport == "shm";
    for (const std::string& memory :
         Or(sweep.memory,
            maps ? List{"shared", "host"}
                 : List{path.transport == "cuda-ipc" ? "cuda" : "host"})) {
      const auto [from, to] = Sides(memory);
      KVFERRY_ASSIGN_OR_RETURN(path.memory, FindMemoryKind(from));
      path.destination_memory.reset();
      if (memory != from) {
        KVFERRY_ASSIGN_OR_RETURN(path.destination_memory, FindMemoryKind(to));
      }
      for (const std::string& threads :
           Or(sweep.copy_threads, {Cat(Path().copy_threads)})) {
        KVFERRY_ASSIGN_OR_RETURN(path.copy_threads,
                                 ParseNumber("--copy-threads", threads, 1, 64));
        paths.push_back(path);
      }
    }
  }
  return paths;
}

}  // namespace kvferry::bench
