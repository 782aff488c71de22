// The numeric values of a tensor, and their statistics.
#include <algorithm>
#include <cmath>

#include "hurray/dense.h"
#include "src/elements.h"
#include "src/text.h"
#include "src/validate.h"

namespace hurray {
namespace {

class Summary {
 public:
  void operator()(const Complex& value) {
    Count(value.real != 0 || value.imag != 0);
    Classify(value.real);
    Classify(value.imag);
  }

  template <typename Real>
  void operator()(Real real) {
    const auto value = static_cast<double>(real);
    Count(value != 0);
    Classify(value);
    if (!std::isfinite(value)) return;
    ++finite_;
    s_.value_min = finite_ == 1 ? value : std::min(s_.value_min, value);
    s_.value_max = finite_ == 1 ? value : std::max(s_.value_max, value);
    // Welford's update, which does not cancel as a sum of squares would.
    const double distance = value - s_.value_mean;
    s_.value_mean += distance / finite_;
    squares_ += distance * (value - s_.value_mean);
  }

  // A sparse layout's count of stored elements is its nnz by definition.
  Statistics Finish(std::optional<uint64_t> stored) {
    s_.computed_mask = Statistics::kNnz | Statistics::kNanInf;
    s_.nnz = stored.value_or(s_.nnz);
    if (count_ != 0) {
      s_.computed_mask |= Statistics::kSparsity;
      s_.sparsity_ratio = static_cast<double>(count_ - s_.nnz) / count_;
    }
    if (finite_ != 0) {
      s_.computed_mask |= Statistics::kValueRange | Statistics::kValueStats;
      s_.value_abs_max =
          std::max(std::abs(s_.value_min), std::abs(s_.value_max));
      s_.value_stddev = std::sqrt(squares_ / finite_);
    }
    return s_;
  }

 private:
  void Count(bool nonzero) {
    ++count_;
    s_.nnz += nonzero;
  }

  void Classify(double value) {
    s_.has_nan |= std::isnan(value);
    s_.has_inf |= std::isinf(value);
  }

  Statistics s_;
  uint64_t count_ = 0;
  uint64_t finite_ = 0;
  double squares_ = 0;
};

}  // namespace

absl::Status ForEachValue(const Tensor& tensor,
                          absl::FunctionRef<void(const Scalar&)> visit,
                          const DenseOptions& options) {
  if (!internal::Numbers(tensor.descriptor()).readable()) {
    return absl::UnimplementedError(
        "this extension type's fields do not define its values");
  }
  HURRAY_TRY(dense, ToDense(tensor, options));
  const internal::Numbers numbers(dense.descriptor());
  const uint64_t count = *dense.size();
  for (uint64_t i = 0; i < count; ++i) visit(numbers.Read(dense.data(), i));
  return absl::OkStatus();
}

absl::StatusOr<Statistics> ComputeStatistics(const Tensor& tensor,
                                             const DenseOptions& options) {
  Summary summary;
  HURRAY_RETURN_IF_ERROR(ForEachValue(
      tensor, [&](const Scalar& value) { std::visit(summary, value); },
      options));
  return summary.Finish(internal::StoredCount(tensor.descriptor().layout));
}

}  // namespace hurray
