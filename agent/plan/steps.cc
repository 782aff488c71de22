#include "agent/plan/steps.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "agent/base/refusal.h"
#include "kernels/precision.h"

namespace kvferry::plan {
namespace {

using kernels::Layout;

constexpr size_t kMaxSteps = 1 << 18;

int IndexOf(const std::vector<int>& layers, int layer) {
  return std::lower_bound(layers.begin(), layers.end(), layer) - layers.begin();
}

// How many dims, from `first` on and at most `most`, both layouts can address
// by strides: whole groups of both splits, or a part of one group.
int64_t DimsThatFit(const Layout& a, const Layout& b, int64_t dim,
                    int64_t first, int64_t most) {
  if (dim <= most) return dim;
  const auto group = [&](const Layout& x) {
    return x.split == dim ? 1 : x.split;
  };
  const int64_t both = std::lcm(group(a), group(b));
  if (both <= most) return std::min(most / both * both, dim - first);
  return std::min({most, a.split - first % a.split, b.split - first % b.split});
}

}  // namespace

absl::Status StepWriter::AddPlainLayer(std::span<const Match> layer) {
  for (const Match& match : layer) {
    const Layout& from = match.source.layout;
    const int64_t dim = match.source.plane->dim();
    const int64_t most = kMaxStepBytes / from.element_bytes;
    for (int64_t head = 0; head < match.heads.count; ++head) {
      for (int64_t first = 0; first < dim; first += most) {
        const int64_t dims = std::min(most, dim - first);
        if (DimsThatFit(from, match.destination.layout, dim, first, most) !=
            dims) {
          return RefusedFor(Refusal::kShape,
                            plan_.destination->Name(*match.destination.plane),
                            " splits dim across the plain order's pieces of ",
                            kMaxStepBytes,
                            " bytes; register it with four axes");
        }
        KVFERRY_RETURN_IF_ERROR(AddStep({&match, 1}, {head, 1, first, dims}));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status StepWriter::AddLayer(std::span<Match> layer) {
  // In the source's order, so that neighbours can fuse.
  std::ranges::stable_sort(layer, {}, [](const Match& match) {
    return std::pair(match.source.plane->region, match.source.offset);
  });
  while (!layer.empty()) {
    // A third part joins only at the same distance as the second.
    const auto even = [&](size_t i, Match::Side Match::* side) {
      return (layer[i].*side).offset - (layer[i - 1].*side).offset ==
             (layer[1].*side).offset - (layer[0].*side).offset;
    };
    size_t parts = 1;
    while (parts < layer.size() && Fusable(layer[parts - 1], layer[parts]) &&
           even(parts, &Match::source) && even(parts, &Match::destination)) {
      ++parts;
    }
    KVFERRY_RETURN_IF_ERROR(AddParts(layer.first(parts)));
    layer = layer.subspan(parts);
  }
  return absl::OkStatus();
}

// Recurrent state has tokens of megabytes, which are cut by head, then by dim.
absl::Status StepWriter::AddParts(std::span<const Match> parts) {
  const Match& match = parts.front();
  const Layout& from = match.source.layout;
  const Layout& to = match.destination.layout;
  const int64_t dim = match.source.plane->dim();
  const int64_t most = kMaxStepBytes / static_cast<int64_t>(parts.size()) /
                       std::min(from.element_bytes, to.element_bytes);
  const int64_t heads_at_once = std::max<int64_t>(most / dim, 1);
  for (int64_t head = 0; head < match.heads.count; head += heads_at_once) {
    const int64_t heads = std::min(heads_at_once, match.heads.count - head);
    for (int64_t first = 0; first < dim;) {
      const int64_t dims = DimsThatFit(from, to, dim, first, most);
      KVFERRY_RETURN_IF_ERROR(AddStep(parts, {head, heads, first, dims}));
      first += dims;
    }
  }
  return absl::OkStatus();
}

absl::Status StepWriter::AddStep(std::span<const Match> parts, const Box& box) {
  if (plan_.steps.size() == kMaxSteps) {
    return Exhausted("the plan needs more than ", kMaxSteps,
                     " steps; register the layers as several pools");
  }
  const Match& match = parts.front();
  const auto cut = [&](Match::Side Match::* which, Step::Place& place) {
    const Match::Side& side = match.*which;
    Layout layout = side.layout;
    const int64_t inner = box.first_dim % layout.split;
    place = {side.plane->region,
             side.offset + box.first_head * layout.head +
                 box.first_dim / layout.split * layout.dim_outer +
                 inner * layout.dim_inner};
    if (inner + box.dims <= layout.split) {
      layout.split = box.dims;
      layout.dim_outer = 0;
    }
    if (box.heads == 1) layout.head = 0;
    if (parts.size() > 1) layout.part = (parts[1].*which).offset - side.offset;
    return layout;
  };
  const int layer = match.source.plane->layer;
  Step step{.source_layer = IndexOf(plan_.source->layers, layer),
            .destination_layer = IndexOf(plan_.destination->layers, layer),
            .bytes_before = plan_.token_bytes};
  const Layout from = cut(&Match::source, step.source);
  const Layout to = cut(&Match::destination, step.destination);
  const kernels::Shape shape{static_cast<int64_t>(parts.size()), box.heads,
                             box.dims};
  step.form = FindForm(shape, from, to, match.scaled);
  if (step.form == nullptr) {
    return RefusedFor(Refusal::kType, "no kernel moves ",
                      match.source.plane->element.name, " to ",
                      match.destination.plane->element.name);
  }
  if (match.scaled) {
    step.first_scale = plan_.scales.size();
    for (const Match& part : parts) {
      for (int64_t h = box.first_head; h < box.first_head + box.heads; ++h) {
        plan_.scales.push_back(kernels::ScaleBetween(
            part.source.scale(h), part.destination.scale(h)));
      }
    }
  }
  plan_.token_bytes += step.form->token_bytes();
  plan_.steps.push_back(step);

  const Layout wire = step.form->Wire(from.page_size);
  const std::array<int64_t, 14> format = {
      step.source.region, step.source.offset, shape.parts,
      shape.heads,        shape.dim,          static_cast<int64_t>(wire.type),
      wire.element_bytes, wire.split,         wire.slot,
      wire.part,          wire.head,          wire.dim_outer,
      wire.dim_inner,     from.part};
  plan_.digest = XXH64(format.data(), sizeof format, plan_.digest);
  return absl::OkStatus();
}

const StepKernels* StepWriter::FindForm(const kernels::Shape& shape,
                                        const Layout& from, const Layout& to,
                                        bool scaled) {
  std::array<int64_t, 24> key = {shape.parts, shape.heads, shape.dim, scaled};
  auto* next = key.begin() + 4;
  for (const Layout* layout : {&from, &to}) {
    const std::array<int64_t, 10> fields = {static_cast<int64_t>(layout->type),
                                            layout->element_bytes,
                                            layout->page_size,
                                            layout->split,
                                            layout->page,
                                            layout->slot,
                                            layout->part,
                                            layout->head,
                                            layout->dim_outer,
                                            layout->dim_inner};
    next = std::copy(fields.begin(), fields.end(), next);
  }
  const StepKernels*& form = forms_[key];
  if (form == nullptr) {
    form = plan_.forms
               .emplace_back(
                   StepKernels::Create(shape, from, to, scaled, plan_.plain()))
               .get();
  }
  return form;
}

}  // namespace kvferry::plan
