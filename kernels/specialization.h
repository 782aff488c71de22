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
  struct Loops {
    TokenAxes token;
    cpu::Nest full_nest;  // Over the whole of the smaller page.
  };

  Specialization(Kind kind, const Shape& shape, const Layout& source,
                 const Layout& destination, bool scaled)
      : PagedCopy(kind, shape, source, destination),
        scaled_(scaled),
        one_scale_(MakeLoops(false)),
        many_scales_(scaled ? MakeLoops(true) : one_scale_) {}

  static const Specialization& Of(const Copy& copy) {
    return static_cast<const Specialization&>(*copy.op);
  }

  bool scaled() const { return scaled_; }

  // Where all heads share a scale, as they mostly do, runs may span heads.
  const Loops& LoopsFor(const Copy& copy) const {
    const int64_t scales = scaled_ ? shape().parts * shape().heads : 0;
    for (int64_t i = 1; i < scales; ++i) {
      if (copy.scales[i] != copy.scales[0]) return many_scales_;
    }
    return one_scale_;
  }

 private:
  Loops MakeLoops(bool many_scales) const {
    const TokenAxes token =
        CommonAxes(shape(), source(), destination(), many_scales);
    const int64_t slots = std::min(source().page_size, destination().page_size);
    return {token, cpu::MakeNest(*this, token.axes, slots)};
  }

  bool scaled_;
  Loops one_scale_;
  Loops many_scales_;
};

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_SPECIALIZATION_H_
