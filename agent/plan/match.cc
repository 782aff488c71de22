#include "agent/plan/match.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace kvferry::plan {
namespace {

using kernels::Layout;

// The room that one head of one page takes, with the gaps between its rows.
int64_t HeadSpan(const Match::Side& side) {
  const Layout& layout = side.layout;
  return std::max(
      {layout.page_size * std::abs(layout.slot),
       layout.split * std::abs(layout.dim_inner),
       side.plane->dim() / layout.split * std::abs(layout.dim_outer)});
}

int64_t Gap(const Match::Side& a, const Match::Side& b) {
  return b.offset - a.offset;
}

// Whether the two parts alternate within a head of a page.
bool Interleaved(const Match::Side& a, const Match::Side& b) {
  if (a.plane->region != b.plane->region) return false;
  const int64_t gap = std::abs(Gap(a, b));
  return gap < HeadSpan(a) &&
         (a.layout.page == 0 || gap < std::abs(a.layout.page));
}

// An axis that lies outside the page axis on both sides only separates a page's
// runs, by a distance that depends on the size of the pool.
bool SameAxis(const Layout& from, const Layout& to, int64_t Layout::* axis) {
  const auto outside = [&](const Layout& layout) {
    return layout.page != 0 && std::abs(layout.*axis) > std::abs(layout.page);
  };
  return from.*axis == to.*axis || (outside(from) && outside(to));
}

std::string WhyConvert(const Match& match) {
  const Layout& from = match.source.layout;
  const Layout& to = match.destination.layout;
  const Element& from_type = match.source.plane->element;
  const Element& to_type = match.destination.plane->element;
  if (from_type != to_type) {
    return absl::StrCat("the type changes from ", std::string(from_type.name),
                        " to ", std::string(to_type.name));
  }
  if (match.scaled) return "the scales differ";
  if (from.page_size != to.page_size) {
    return absl::StrCat("the page size changes from ", from.page_size, " to ",
                        to.page_size);
  }
  if (from.split != to.split || !SameAxis(from, to, &Layout::dim_inner) ||
      !SameAxis(from, to, &Layout::dim_outer)) {
    return "the elements of a head lie in another order";
  }
  const auto apart = [](const Match::Side& side) {
    // With one page, heads that lie outside the pages are end to end.
    const int64_t gap = std::abs(side.layout.head) - HeadSpan(side);
    return gap > 0 || (gap == 0 && side.layout.page == 0);
  };
  const bool same_heads = match.heads.count == 1 ||
                          SameAxis(from, to, &Layout::head) ||
                          (apart(match.source) && apart(match.destination));
  if (same_heads && SameAxis(from, to, &Layout::slot)) return "";
  if (same_heads &&
      match.source.plane->heads() != match.destination.plane->heads()) {
    return "the wanted heads of a page are not one run on both sides";
  }
  return "the slots and heads of a page lie in another order";
}

bool SameForm(const Match::Side& a, const Match::Side& b) {
  return a.layout == b.layout && a.plane->element == b.plane->element &&
         a.plane->region == b.plane->region;
}

}  // namespace

Match::Side::Side(const Plane& plane, const Heads& heads)
    : plane(&plane),
      first_head(heads.first - plane.first_head),
      offset(plane.offset + first_head * plane.strides[2]),
      layout(plane.Layout()) {}

Match::Match(const Plane& from, const Plane& to, const Heads& heads)
    : heads(heads), source(from, heads), destination(to, heads) {
  if (from.scales.empty() && to.scales.empty()) return;
  for (int64_t head = 0; head < heads.count; ++head) {
    scaled |= source.scale(head) != destination.scale(head);
  }
}

std::string WhyConvert(const Geometry& destination,
                       std::span<const Match> layer) {
  for (const Match& match : layer) {
    const std::string why = WhyConvert(match);
    if (!why.empty()) {
      return absl::StrCat(why, " (", destination.Name(*match.destination.plane),
                          ")");
    }
  }
  for (const Match& a : layer) {
    for (const Match& b : layer) {
      const bool from = Interleaved(a.source, b.source);
      const bool to = Interleaved(a.destination, b.destination);
      if (from != to || (from && Gap(a.source, b.source) !=
                                     Gap(a.destination, b.destination))) {
        return absl::StrCat("the parts are interleaved in another way (",
                            destination.Name(*a.destination.plane), ")");
      }
    }
  }
  return "";
}

bool Fusable(const Match& a, const Match& b) {
  if (a.heads != b.heads || a.scaled != b.scaled ||
      a.source.plane->dim() != b.source.plane->dim() ||
      !SameForm(a.source, b.source) ||
      !SameForm(a.destination, b.destination)) {
    return false;
  }
  const auto adjacent = [&](const Match::Side& x, const Match::Side& y) {
    return Gap(x, y) == x.layout.page_size * a.heads.count * x.plane->dim() *
                            x.layout.element_bytes;
  };
  const int64_t width = a.source.layout.element_bytes;
  if (Gap(a.source, b.source) % width != 0 ||
      Gap(a.destination, b.destination) % a.destination.layout.element_bytes !=
          0) {
    return false;
  }
  return Interleaved(a.source, b.source) ||
         Interleaved(a.destination, b.destination) ||
         (adjacent(a.source, b.source) &&
          adjacent(a.destination, b.destination));
}

}  // namespace kvferry::plan
