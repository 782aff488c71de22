// Copies with their memory, and checks of any way of running them against the
// oracle. Needs no test framework, so that the GPU tests can use it too.
#ifndef KVFERRY_TESTS_KERNELS_CASES_H_
#define KVFERRY_TESTS_KERNELS_CASES_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels {

// A layout without padding. `order` names the axes from the outermost in: Page,
// K for part, Slot, Head, Dim, and x for the inner axis of a split dim.
Layout DenseLayout(std::string_view order, const Shape& shape, Type type,
                   int64_t page_size, int64_t pages, int64_t split = 0);

// Runs copies whose pools all lie within `memory`.
using Executor = std::function<void(std::span<const Copy> copies, Stores stores,
                                    std::span<std::byte> memory)>;

// The checks return what went wrong, or nothing.

// A batch of copies between random layouts. All memory is compared.
std::string CheckRandomBatch(uint64_t seed, const Executor& execute);

// Every value of an 8- or 16-bit type, or a sample of float32 that is rich in
// ties of the narrower types, under a range of scales.
std::string CheckCastValues(Type from, Type to, const Executor& execute);

// The same for every pair of types.
std::string CheckEveryCast(const Executor& execute);

// Pages and heads that lie more than 4 GiB apart, in sparse memory.
std::string CheckFarPages(const Executor& execute);

}  // namespace kvferry::kernels

#endif  // KVFERRY_TESTS_KERNELS_CASES_H_
