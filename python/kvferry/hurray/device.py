"""The first device of each kind."""

from kvferry.hurray._types import Device

cpu = Device("cpu")
cuda = Device("cuda")
rocm = Device("rocm")
metal = Device("metal")
vulkan = Device("vulkan")
webgpu = Device("webgpu")
hexagon = Device("hexagon")
level_zero = Device("level_zero")
opencl = Device("opencl")
