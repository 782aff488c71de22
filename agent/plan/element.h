// A pool's element type, as the kernels see it.
#ifndef KVFERRY_AGENT_PLAN_ELEMENT_H_
#define KVFERRY_AGENT_PLAN_ELEMENT_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/layout.h"

namespace kvferry::plan {

// A type of fewer than 8 bits moves as whole bytes, each holding `packed`
// values.
struct Element {
  std::string_view name;  // Hurray's; static storage.
  int32_t bytes = 1;
  int32_t packed = 1;
  kernels::Type kernel_type = kernels::Type::kOpaque;

  bool operator==(const Element&) const = default;
};

// Takes Hurray's names and their usual aliases.
absl::StatusOr<Element> FindElement(std::string_view name);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_ELEMENT_H_
