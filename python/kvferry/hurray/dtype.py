"""Hurray's 26 element types."""

from kvferry.hurray._types import Dtype

# Tier 1, which every implementation supports.
bfloat16 = Dtype("bfloat16")
bool = Dtype("bool")
float16 = Dtype("float16")
float32 = Dtype("float32")
float64 = Dtype("float64")
int8 = Dtype("int8")
int16 = Dtype("int16")
int32 = Dtype("int32")
int64 = Dtype("int64")
uint8 = Dtype("uint8")
uint16 = Dtype("uint16")
uint32 = Dtype("uint32")
uint64 = Dtype("uint64")

# Tier 2.
complex64 = Dtype("complex64")
complex128 = Dtype("complex128")
float4_e2m1 = Dtype("float4_e2m1")
float6_e2m3 = Dtype("float6_e2m3")
float6_e3m2 = Dtype("float6_e3m2")
float8_e4m3 = Dtype("float8_e4m3")
float8_e5m2 = Dtype("float8_e5m2")
float8_e8m0 = Dtype("float8_e8m0")
float128 = Dtype("float128")
int2 = Dtype("int2")
int4 = Dtype("int4")
uint2 = Dtype("uint2")
uint4 = Dtype("uint4")
