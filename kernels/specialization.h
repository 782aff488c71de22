// What PagedCopy::Create works out once, for the code that runs copies.
#ifndef KVFERRY_KERNELS_SPECIALIZATION_H_
#define KVFERRY_KERNELS_SPECIALIZATION_H_

#include <algorithm>
#include <cstdint>

#include "kernels/axes.h"
#include "kernels/cpu/nest.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels {

// The only subclass of PagedCopy. For kZero, the source is the destination.
class Specialization final : public PagedCopy {
 public:
  Specialization(Kind kind, const Shape& shape, const Layout& source,
                 const Layout& destination, const TokenAxes& token, bool scaled)
      : PagedCopy(kind, shape, source, destination),
        token_(token),
        scaled_(scaled),
        full_nest_(
            cpu::MakeNest(*this, token.axes,
                          std::min(source.page_size, destination.page_size))) {}

  static const Specialization& Of(const Copy& copy) {
    return static_cast<const Specialization&>(*copy.op);
  }

  const TokenAxes& token() const { return token_; }
  bool scaled() const { return scaled_; }

  // The CPU's loops over the whole of the smaller page.
  const cpu::Nest& full_nest() const { return full_nest_; }

 private:
  TokenAxes token_;
  bool scaled_;
  cpu::Nest full_nest_;
};

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_SPECIALIZATION_H_
