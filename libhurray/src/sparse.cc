// COO, and the compressed layouts. CSR and CSC are trees like CSF, whose top
// level stores every coordinate and so needs no buffers.
#include <algorithm>
#include <numeric>
#include <vector>

#include "src/indexed.h"

namespace hurray::internal {
namespace {

struct Level {
  IndexArray pointers;
  IndexArray coordinates;
  size_t axis;
};

struct Tree {
  std::optional<size_t> dense_axis;
  std::vector<Level> levels;
};

Tree TreeOf(const Tensor& tensor, Index origins = {}) {
  const Layout& layout = tensor.descriptor().layout;
  const auto array = [&](size_t buffer, const char* name) {
    return IndexArray(tensor, buffer, name, origins);
  };
  if (Tag(layout) == LayoutTag::kCsr) {
    return {0, {{array(2, "row_ptr"), array(1, "col_indices"), 1}}};
  }
  if (Tag(layout) == LayoutTag::kCsc) {
    return {1, {{array(2, "col_ptr"), array(1, "row_indices"), 0}}};
  }
  Tree tree;
  for (uint32_t axis : std::get<Csf>(layout).mode_order) {
    const size_t first = 2 * tree.levels.size() + 1;
    tree.levels.push_back({array(first, "pos"), array(first + 1, "crd"), axis});
  }
  return tree;
}

absl::Status CheckLevel(const Level& level, uint64_t size) {
  const auto& [pointers, coordinates, axis] = level;
  HURRAY_RETURN_IF_ERROR(pointers.CheckPointers(coordinates.size()));
  for (uint64_t parent = 0; parent + 1 < pointers.size(); ++parent) {
    for (uint64_t i = pointers[parent]; i < pointers[parent + 1]; ++i) {
      HURRAY_RETURN_IF_ERROR(coordinates.CheckBelow(i, size));
      if (i > pointers[parent] && coordinates[i] <= coordinates[i - 1]) {
        return coordinates.Blame(i, "is not above the entry before it");
      }
    }
  }
  return absl::OkStatus();
}

void Descend(absl::Span<const Level> levels, uint64_t node, Dims& index,
             Visitor visit) {
  if (levels.empty()) return visit(index, node);
  const Level& level = levels.front();
  for (uint64_t i = level.pointers[node]; i < level.pointers[node + 1]; ++i) {
    index[level.axis] = level.coordinates[i];
    Descend(levels.subspan(1), i, index, visit);
  }
}

// The position in [begin, end) for which `compare` gives zero.
std::optional<int64_t> Bisect(uint64_t begin, uint64_t end,
                              absl::FunctionRef<int(uint64_t)> compare) {
  while (begin < end) {
    const uint64_t middle = std::midpoint(begin, end - 1);
    const int order = compare(middle);
    if (order == 0) return middle;
    if (order < 0) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return std::nullopt;
}

int Compare(uint64_t a, uint64_t b) { return a < b ? -1 : a > b ? 1 : 0; }

class Tuples {
 public:
  explicit Tuples(const Tensor& tensor, Index origins = {})
      : indices_(tensor, 1, "indices", origins), shape_(tensor.shape()) {}

  Dims operator[](uint64_t i) const {
    Dims index(shape_.size());
    for (size_t k = 0; k < index.size(); ++k) index[k] = At(i, k);
    return index;
  }

  int Order(uint64_t i, Index index) const {
    for (size_t k = 0; k < index.size(); ++k) {
      if (const int order = Compare(At(i, k), index[k])) return order;
    }
    return 0;
  }

  absl::Status Check(const Coo& coo) const {
    for (uint64_t i = 0; i < indices_.size(); ++i) {
      HURRAY_RETURN_IF_ERROR(indices_.CheckBelow(i, shape_[i % shape_.size()]));
    }
    std::vector<uint64_t> order(coo.is_sorted ? 0 : coo.nnz);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](uint64_t a, uint64_t b) { return Order(a, (*this)[b]) < 0; });
    const auto nth = [&](uint64_t n) { return coo.is_sorted ? n : order[n]; };
    for (uint64_t n = 1; n < coo.nnz; ++n) {
      const int step = Order(nth(n), (*this)[nth(n - 1)]);
      if (step > 0) continue;
      return indices_.Blame(nth(n) * shape_.size(),
                            step == 0 ? "starts an index that appears twice"
                                      : "starts an index that is out of order");
    }
    return absl::OkStatus();
  }

 private:
  uint64_t At(uint64_t i, size_t k) const {
    return indices_[i * shape_.size() + k];
  }

  IndexArray indices_;
  const Dims& shape_;
};

const Coo* AsCoo(const Tensor& tensor) {
  return std::get_if<Coo>(&tensor.descriptor().layout);
}

}  // namespace

absl::Status IndexArray::CheckPointers(uint64_t end) const {
  if ((*this)[0] != 0) return Blame(0, "is not 0");
  for (uint64_t i = 1; i < size_; ++i) {
    if ((*this)[i] < (*this)[i - 1]) {
      return Blame(i, "is below the entry before it");
    }
  }
  if ((*this)[size_ - 1] == end) return absl::OkStatus();
  return Blame(size_ - 1, Cat("is not the number of entries, ", end));
}

absl::Status CheckSparseIndices(const Tensor& tensor, Index origins) {
  if (const Coo* coo = AsCoo(tensor))
    return Tuples(tensor, origins).Check(*coo);
  const Tree tree = TreeOf(tensor, origins);
  for (const Level& level : tree.levels) {
    HURRAY_RETURN_IF_ERROR(CheckLevel(level, tensor.shape()[level.axis]));
  }
  return absl::OkStatus();
}

void VisitSparse(const Tensor& tensor, Visitor visit) {
  if (const Coo* coo = AsCoo(tensor)) {
    const Tuples tuples(tensor);
    for (uint64_t i = 0; i < coo->nnz; ++i) visit(tuples[i], i);
    return;
  }
  const Tree tree = TreeOf(tensor);
  Dims index(tensor.rank());
  for (uint64_t root = 0; root + 1 < tree.levels[0].pointers.size(); ++root) {
    if (tree.dense_axis) index[*tree.dense_axis] = root;
    Descend(tree.levels, root, index, visit);
  }
}

std::optional<int64_t> FindSparse(const Tensor& tensor, Index index) {
  if (const Coo* coo = AsCoo(tensor)) {
    const Tuples tuples(tensor);
    const auto order = [&](uint64_t i) { return tuples.Order(i, index); };
    if (coo->is_sorted) return Bisect(0, coo->nnz, order);
    for (uint64_t i = 0; i < coo->nnz; ++i) {
      if (order(i) == 0) return i;
    }
    return std::nullopt;
  }
  const Tree tree = TreeOf(tensor);
  std::optional<int64_t> node = tree.dense_axis ? index[*tree.dense_axis] : 0;
  for (const Level& level : tree.levels) {
    node = Bisect(level.pointers[*node],
                  std::min(level.pointers[*node + 1], level.coordinates.size()),
                  [&](uint64_t i) {
                    return Compare(level.coordinates[i], index[level.axis]);
                  });
    if (!node) break;
  }
  return node;
}

}  // namespace hurray::internal
