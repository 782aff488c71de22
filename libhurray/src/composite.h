// The rules that bind a composite's members to its head.
#ifndef HURRAY_SRC_COMPOSITE_H_
#define HURRAY_SRC_COMPOSITE_H_

#include <cstddef>

#include "absl/types/span.h"
#include "hurray/tensor.h"
#include "src/validate.h"

namespace hurray::internal {

// A fault in the member's descriptor.
Verdict CheckMember(const Descriptor& head, size_t position,
                    const Descriptor& member);

// A fault in the head's descriptor, once all members have passed CheckMember.
Verdict CheckMembers(const Descriptor& head, absl::Span<const Tensor> members);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_COMPOSITE_H_
