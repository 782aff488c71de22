// A fast digest that finds damage, not tampering.
#ifndef KVFERRY_AGENT_BASE_DIGEST_H_
#define KVFERRY_AGENT_BASE_DIGEST_H_

#include <cstdint>
#include <string_view>

namespace kvferry {

// XXH3-64.
uint64_t Digest(std::string_view bytes, uint64_t seed);

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_DIGEST_H_
