// A tensor as a stream or a file holds it.
#ifndef HURRAY_RECORD_H_
#define HURRAY_RECORD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "hurray/tensor.h"

namespace hurray {

// Where a descriptor and its buffers lie in the input.
struct Placement {
  std::string name;  // Empty in a stream.
  uint64_t offset = 0;
  uint32_t descriptor_length = 0;
  uint8_t version_minor = 0;
  uint32_t depth = 0;  // The number of composites around it.
  std::vector<uint64_t> buffer_offsets;
};

// Readers list records in write order, so a head comes before its members.
struct Record {
  Placement placement;
  Tensor tensor;
};

}  // namespace hurray

#endif  // HURRAY_RECORD_H_
