// Small tensors for tests and for the fuzzers' seeds.
#ifndef KVFERRY_TESTS_LIBHURRAY_SAMPLES_H_
#define KVFERRY_TESTS_LIBHURRAY_SAMPLES_H_

#include <initializer_list>
#include <vector>

#include "hurray/file.h"

namespace hurray {

template <typename T>
Buffer BufferOf(std::initializer_list<T> values) {
  return CopyOf({reinterpret_cast<const char*>(values.begin()),
                 values.size() * sizeof(T)})
      .value();
}

// Fills in the descriptor's handles from the buffers.
Tensor MakeTensor(Descriptor descriptor, std::vector<Buffer> buffers);

// int16 values 0, 1, 2, ... in row-major order.
Tensor Counting(const Dims& shape);

// The tensor as a member, at `offset` in `parent`.
Tensor Placed(const Tensor& tensor, const Dims& parent, const Dims& offset,
              std::optional<MemberRole> role = std::nullopt);

Descriptor Head(ElementType type, const Dims& shape, Composite layout);

// Every layout, scheme, rule and section, at least once.
std::vector<NamedTensor> Samples();
Tensor Sample(std::string_view name);

// Every type of value.
Metadata SampleMetadata();

}  // namespace hurray

#endif  // KVFERRY_TESTS_LIBHURRAY_SAMPLES_H_
