#include "bench/suites/sweep.h"

#include <functional>

#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "trial/text.h"

namespace kvferry::bench {
namespace {

using List = Sweep::List;

constexpr size_t kMaxPoints = 1000;
constexpr int64_t kRowBytes = 256;  // One token of one head, in OneRank.

List Or(const List& given, const List& otherwise) {
  return given.empty() ? otherwise : given;
}

// Sets a value in a point, and gives the words for it in the point's name.
using Setter =
    std::function<absl::StatusOr<std::string>(Point&, const std::string&)>;

absl::Status Multiply(std::vector<Point>& points, const List& values,
                      const Setter& set) {
  if (values.empty()) return absl::OkStatus();
  if (points.size() * values.size() > kMaxPoints) {
    return Invalid("the sweep has more than ", kMaxPoints, " combinations");
  }
  std::vector<Point> product;
  for (const Point& base : points) {
    for (const std::string& value : values) {
      Point& point = product.emplace_back(base);
      KVFERRY_ASSIGN_OR_RETURN(const std::string words, set(point, value));
      point.name += (point.name.empty() ? "" : ", ") + Printable(words);
    }
  }
  points = std::move(product);
  return absl::OkStatus();
}

Setter SetPools(const std::string& key, const std::string& label) {
  return [=](Point& point, const std::string& value) {
    const size_t colon = value.find(':');
    const std::string from = value.substr(0, colon);
    const std::string to = value.substr(colon + 1);
    point.workload.source += Cat(":", key, "=", from);
    point.workload.destination += Cat(":", key, "=", to);
    return label + (from == to ? from : Cat(from, " to ", to));
  };
}

absl::StatusOr<std::string> SetPiece(Point& point, const std::string& value) {
  KVFERRY_ASSIGN_OR_RETURN(point.piece,
                           ParseNumber("--piece", value, 2, 16 << 20));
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
  const std::pair<List, Setter> axes[] = {
      {sweep.HasGeometry() ? List() : Or(sweep.piece, {"256", "4k", "32k"}),
       SetPiece},
      {sweep.model, SetPools("model", "")},
      {sweep.layout, SetPools("layout", "")},
      {sweep.tp, SetPools("tp", "TP ")},
      {sweep.pp, SetPools("pp", "PP ")},
      {sweep.cp, SetPools("cp", "CP ")},
      {sweep.token_block, SetPools("token_block", "blocks of ")},
      {sweep.page_size, SetPools("page_size", "pages of ")},
      {sweep.dtype, SetPools("dtype", "")},
      {sweep.tokens,
       SetCount("--tokens", plan::kMaxTokens, " tokens",
                [](Point& p, int64_t n) { p.workload.tokens = n; })},
      {sweep.concurrency,
       SetCount("--concurrency", 1024, " at once",
                [](Point& p, int64_t n) { p.workload.concurrency = n; })},
      {sweep.peers, SetCount("--peers", Child::kMax, " peers",
                             [](Point& p, int64_t n) { p.peers = n; })},
  };
  std::vector<Point> points = {{.workload = {.working_set = size}}};
  for (const auto& [values, set] : axes) {
    KVFERRY_RETURN_IF_ERROR(Multiply(points, values, set));
  }
  for (Point& point : points) {
    point.workload.bytes = size / point.workload.concurrency / point.peers;
    const auto prepared = Prepare(point.workload);
    KVFERRY_RETURN_IF_ERROR(Annotate(point.name, prepared.status()));
    if (prepared->route.refused()) {
      return Invalid(point.name, ": ", prepared->route.reason);
    }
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
    const bool maps = path.transport == "shm";
    for (const std::string& memory :
         Or(sweep.memory,
            maps ? List{"shared", "host"}
                 : List{path.transport == "cuda-ipc" ? "cuda" : "host"})) {
      KVFERRY_ASSIGN_OR_RETURN(path.memory, FindMemoryKind(memory));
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
