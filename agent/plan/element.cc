#include "agent/plan/element.h"

#include "agent/base/status.h"
#include "hurray/element_type.h"

namespace kvferry::plan {
namespace {

kernels::Type KernelType(hurray::ElementType type) {
  switch (type) {
    case hurray::ElementType::kFloat32:
      return kernels::Type::kFloat32;
    case hurray::ElementType::kFloat16:
      return kernels::Type::kFloat16;
    case hurray::ElementType::kBFloat16:
      return kernels::Type::kBfloat16;
    case hurray::ElementType::kFloat8E4M3:
      return kernels::Type::kFloat8E4m3;
    case hurray::ElementType::kFloat8E5M2:
      return kernels::Type::kFloat8E5m2;
    case hurray::ElementType::kInt8:
      return kernels::Type::kInt8;
    default:
      return kernels::Type::kOpaque;
  }
}

}  // namespace

absl::StatusOr<Element> FindElement(std::string_view name) {
  KVFERRY_ASSIGN_OR_RETURN(const hurray::ElementType type,
                           hurray::ElementTypeFromName(name));
  const int32_t bits = hurray::BitWidth(type);
  if (bits % 8 != 0 && 8 % bits != 0) {
    return Invalid("values of ", hurray::Name(type),
                   " straddle bytes; register the packed bytes as uint8");
  }
  return Element{.name = hurray::Name(type),
                 .bytes = (bits + 7) / 8,
                 .packed = bits < 8 ? 8 / bits : 1,
                 .kernel_type = KernelType(type)};
}

}  // namespace kvferry::plan
