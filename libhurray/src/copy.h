// Bulk copies between arrays with strides.
#ifndef HURRAY_SRC_COPY_H_
#define HURRAY_SRC_COPY_H_

#include <cstddef>
#include <cstdint>

#include "hurray/layout.h"

namespace hurray::internal {

// A null `from` writes zeros. The two arrays must not overlap.
void CopyStrided(const Dims& shape, uint32_t bits, std::byte* to,
                 const Strides& to_strides, const std::byte* from,
                 const Strides& from_strides);

}  // namespace hurray::internal

#endif  // HURRAY_SRC_COPY_H_
