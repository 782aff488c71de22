// A naive model of the paged copy, which shares no code with the kernels.
#ifndef KVFERRY_TESTS_KERNELS_ORACLE_H_
#define KVFERRY_TESTS_KERNELS_ORACLE_H_

#include <cstdint>

#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::oracle {

inline constexpr Type kCastTypes[] = {Type::kFloat32,    Type::kFloat16,
                                      Type::kBfloat16,   Type::kFloat8E4m3,
                                      Type::kFloat8E5m2, Type::kInt8};

int Width(Type type);
float Value(Type type, uint32_t code);
uint32_t Cast(Type from, Type to, uint32_t code, const Scale& scale);

// Does what `copy` names, one element at a time.
void Run(const Copy& copy);

}  // namespace kvferry::kernels::oracle

#endif  // KVFERRY_TESTS_KERNELS_ORACLE_H_
