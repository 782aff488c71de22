#include "agent/plan/plan.h"

#include <algorithm>
#include <tuple>

#include <numeric>
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/base/refusal.h"
#include "agent/plan/match.h"
#include "agent/plan/steps.h"
#include "kernels/precision.h"

namespace kvferry::plan {
namespace {

std::string PartList(const Geometry& geometry) {
  return absl::StrJoin(geometry.parts, ", ",
                       [](std::string* out, const std::string& name) {
                         out->append(Quoted(name));
                       });
}

const Plane* FindPlane(const Geometry& source, const Plane& wanted) {
  const auto key = [](const Plane& p) { return std::tie(p.layer, p.part); };
  const auto found = std::lower_bound(
      source.planes.begin(), source.planes.end(), wanted,
      [&](const Plane& a, const Plane& b) { return key(a) < key(b); });
  return found != source.planes.end() && key(*found) == key(wanted) ? &*found
                                                                    : nullptr;
}

bool Castable(const Plane& from, const Plane& to) {
  return from.element.kernel_type != kernels::Type::kOpaque &&
         to.element.kernel_type != kernels::Type::kOpaque;
}

absl::Status CheckCompatible(const Geometry& destination, const Plane& from,
                             const Plane& to) {
  const auto differs = [&](Refusal reason, std::string_view field,
                           const auto& a, const auto& b, std::string_view fix) {
    return RefusedFor(reason, field, " differs in ", destination.Name(to),
                      ": the source has ", a, " and the destination ", b, "; ",
                      fix);
  };
  if (from.element != to.element && !Castable(from, to)) {
    return differs(Refusal::kType, "the type", from.element.name,
                   to.element.name,
                   "no cast joins these, so use one type on both sides");
  }
  if (from.dim() != to.dim()) {
    return differs(Refusal::kShape, "dim", from.dim(), to.dim(),
                   "the axes of a view are [page, slot, head, dim]");
  }
  if (from.total_heads != to.total_heads) {
    return differs(Refusal::kShape, "total_heads", from.total_heads,
                   to.total_heads,
                   "a pool with only some of the model's heads needs a shard");
  }
  return absl::OkStatus();
}

// Finds the first cast that loses something.
class LossFinder {
 public:
  explicit LossFinder(Plan& plan) : plan_(plan) {}

  // Fails where the match needs a cast that does not exist.
  absl::Status Check(const Match& match) {
    const Plane& from = *match.source.plane;
    const Plane& to = *match.destination.plane;
    if (from.element == to.element && !match.scaled) return absl::OkStatus();
    for (int64_t head = 0; head < match.heads.count; ++head) {
      const float a = match.source.scale(head);
      const float b = match.destination.scale(head);
      const auto change = [&] {
        return Cat(plan_.destination->Name(to), " goes from ",
                   from.element.name, " with scale ", a, " to ",
                   to.element.name, " with scale ", b);
      };
      if (!Castable(from, to)) {
        if (a == b) continue;
        return RefusedFor(Refusal::kType, change(),
                          ", but no cast rescales this type; use the ",
                          "same scales on both sides");
      }
      const kernels::Type x = from.element.kernel_type;
      const kernels::Type y = to.element.kernel_type;
      if (plan_.loss.ok() && seen_.emplace(x, a, y, b).second &&
          !kernels::IsLossless(x, a, y, b)) {
        plan_.loss =
            RefusedFor(Refusal::kLossy, change(),
                       ", which is lossy; pass lossy=True to ", "allow it");
      }
    }
    return absl::OkStatus();
  }

 private:
  Plan& plan_;
  absl::flat_hash_set<std::tuple<kernels::Type, float, kernels::Type, float>>
      seen_;
};

// Tokens that are neighbours in both pools come in multiples of this. Zero
// where all are.
int64_t TokensTogether(const TokenShard& a, const TokenShard& b) {
  if (a == b) return 0;
  return std::gcd(a.ranks > 1 ? a.block : 0, b.ranks > 1 ? b.block : 0);
}

absl::StatusOr<PlanPtr> Build(std::shared_ptr<const Geometry> source,
                              std::shared_ptr<const Geometry> destination,
                              const Selection& wanted) {
  auto plan = std::make_shared<Plan>();
  plan->source = std::move(source);
  plan->destination = std::move(destination);
  const std::vector<Plane>& planes = plan->destination->planes;
  plan->selection.resize(planes.size());
  KVFERRY_ASSIGN_OR_RETURN(
      plan->tokens,
      Residues(plan->destination->tokens).Select(plan->source->tokens));
  const int64_t together =
      TokensTogether(plan->source->tokens, plan->destination->tokens);
  if (together % plan->destination->page_size != 0) {
    plan->reason = "the ranks split the tokens of a page in another way";
  }
  StepWriter writer(*plan);
  LossFinder losses(*plan);
  std::vector<Match> layer;
  for (size_t i = 0; i < planes.size(); ++i) {
    const Plane& to = planes[i];
    if (const Plane* from = FindPlane(*plan->source, to)) {
      KVFERRY_RETURN_IF_ERROR(CheckCompatible(*plan->destination, *from, to));
      plan->selection[i] =
          Intersect(wanted[i], {from->first_head, from->heads()});
      if (plan->selection[i].count > 0) {
        layer.emplace_back(*from, to, plan->selection[i]);
        KVFERRY_RETURN_IF_ERROR(losses.Check(layer.back()));
      }
    }
    if (i + 1 < planes.size() && planes[i + 1].layer == to.layer) continue;
    if (plan->reason.empty()) {
      plan->reason = WhyConvert(*plan->destination, layer);
    }
    KVFERRY_RETURN_IF_ERROR(plan->plain() ? writer.AddPlainLayer(layer)
                                          : writer.AddLayer(layer));
    layer.clear();
  }
  if (plan->plain()) plan->digest = kPlainOrder;
  plan->mode = plan->reason.empty() ? Mode::kRelocate : Mode::kConvert;
  if (plan->reason.empty()) {
    plan->reason = "the pages have the same type, scales, size and order";
  }
  for (const auto& form : plan->forms) {
    const int64_t piece = form->PieceBytes(together);
    if (plan->piece_bytes == 0 || piece < plan->piece_bytes)
      plan->piece_bytes = piece;
  }
  return plan;
}

}  // namespace

std::string_view Name(Mode mode) {
  switch (mode) {
    case Mode::kDirect:
      return "direct";
    case Mode::kRelocate:
      return "relocate";
    case Mode::kConvert:
      break;
  }
  return "convert";
}

Heads Intersect(const Heads& a, const Heads& b) {
  const int64_t first = std::max(a.first, b.first);
  const int64_t end = std::min(a.end(), b.end());
  return first < end ? Heads{first, end - first} : Heads{};
}

Selection Everything(const Geometry& destination) {
  Selection all;
  all.reserve(destination.planes.size());
  for (const Plane& plane : destination.planes) {
    all.push_back({plane.first_head, plane.heads()});
  }
  return all;
}

absl::StatusOr<PlanPtr> MakePlan(std::shared_ptr<const Geometry> source,
                                 std::shared_ptr<const Geometry> destination) {
  KVFERRY_RETURN_IF_ERROR(
      CheckSame("model", source->model, destination->model));
  // A model's layers may differ in their parts, as attention and state do.
  const bool overlap = std::ranges::any_of(source->layers, [&](int64_t layer) {
    return std::ranges::binary_search(destination->layers, layer);
  });
  if (overlap && source->parts != destination->parts) {
    return RefusedFor(Refusal::kParts, "the parts differ: the source has ",
                      PartList(*source), " and the destination ",
                      PartList(*destination));
  }
  if (destination->whole &&
      !std::ranges::includes(destination->layers, source->layers)) {
    return RefusedFor(
        Refusal::kShape, "the layers differ: the source has layer ",
        source->layers.back(), ", but the destination has no shard and only ",
        destination->layers.size(),
        " layers; if it holds a part of the model, register it with a Shard");
  }
  const Selection all = Everything(*destination);
  return Build(std::move(source), std::move(destination), all);
}

absl::StatusOr<PlanPtr> Restrict(const PlanPtr& plan,
                                 const Selection& selection) {
  if (selection == plan->selection) return plan;
  if (selection.size() != plan->selection.size()) {
    return Invalid("Fetch.selection has ", selection.size(), " entries for ",
                   plan->selection.size(), " planes");
  }
  for (size_t i = 0; i < selection.size(); ++i) {
    if (Intersect(selection[i], plan->selection[i]) == selection[i]) continue;
    return Invalid("Fetch.selection has heads of ",
                   plan->destination->Name(plan->destination->planes[i]),
                   " that the two pools do not share");
  }
  return Build(plan->source, plan->destination, selection);
}

absl::Status CheckSame(std::string_view field, std::string_view source,
                       std::string_view destination) {
  if (source == destination) return absl::OkStatus();
  if (field == "tag") {
    // Tags stand for prompts, and errors end up in logs.
    return RefusedFor(Refusal::kTag,
                      "the tag differs, so the cache is another request's; "
                      "give both sides the same tag");
  }
  return RefusedFor(Refusal::kModel, "the ", field, " differs: the source has ",
                    Quoted(source), " and the destination ",
                    Quoted(destination));
}

}  // namespace kvferry::plan
