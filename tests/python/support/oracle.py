"""Element types and the reference cast, in plain NumPy."""

import functools
import math
import zlib

import ml_dtypes
import numpy as np

TYPES = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "int8": np.dtype(np.int8),
}
# Types with no cast, by what holds them.
OPAQUE_TYPES = {"uint8": np.dtype(np.uint8), "float4_e2m1": np.dtype(np.uint8)}


def numpy_type(name):
    return (TYPES | OPAQUE_TYPES)[name]


def bits(array):
    return array.view(f"u{array.itemsize}")


def cast(stored, name, source_scale=1.0, destination_scale=1.0):
    """`stored * source_scale / destination_scale` as type `name`. Scales broadcast."""
    source_scale = np.asarray(source_scale, np.float32)
    destination_scale = np.asarray(destination_scale, np.float32)
    with np.errstate(all="ignore"):
        values = stored.astype(np.float32)
        ratio = source_scale.astype(np.float64) / destination_scale
        scaled = np.where(
            np.frexp(ratio)[0] == 0.5,
            values * ratio.astype(np.float32),
            values * source_scale / destination_scale,
        )
        if name == "int8":
            return np.clip(np.rint(np.nan_to_num(scaled, nan=0)), -128, 127).astype(np.int8)
        largest = np.float32(ml_dtypes.finfo(TYPES[name]).max)
        saturated = np.where(np.isfinite(values), np.clip(scaled, -largest, largest), scaled)
        return saturated.astype(TYPES[name])


@functools.cache
def _palette(name):
    random = np.random.default_rng(0)
    if name in OPAQUE_TYPES or name == "int8":
        return random.integers(0, 256, 1 << 16, np.uint8)
    magnitudes = 2.0 ** random.uniform(-12, 12, 1 << 16)
    return bits(cast(random.normal(size=1 << 16) * magnitudes, name))


def random_values(name, shape, *seeds):
    """Finite values over a wide range, the same in every process."""
    random = np.random.default_rng(zlib.crc32(repr(seeds).encode()))
    picks = random.integers(0, 1 << 16, math.prod(shape), np.uint16)
    return _palette(name).take(picks).view(numpy_type(name)).reshape(shape)
