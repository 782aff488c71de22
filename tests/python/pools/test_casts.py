"""Casts, against ml_dtypes."""

import itertools

import numpy as np
import pytest

from support import oracle
from support.memory import Spec
from support.ranks import MODEL, error_of
from support.workers import DEADLINE

FP8 = Spec(dtype="float8_e4m3")


def offer_values(agent, values, dtype, scale):
    """One page of one layer."""
    parts = {"x": [oracle.bits(values).reshape(1, -1, 1, min(64, values.size))]}
    pool = agent.register(model=MODEL, parts=parts, dtype=dtype, scales={"x": [scale]})
    return pool.offer(pages=[0], tokens=parts["x"][0].shape[1]).ticket


def converter(cluster):
    prefill, decode = cluster.prefill_agent(), cluster.agent()

    def convert(values, source, destination, scales=(1.0, 1.0), lossy=True):
        ticket = prefill.worker.call(offer_values, prefill, values, source, scales[0])
        result = np.ones(values.size, oracle.TYPES[destination])
        parts = {"x": [result.reshape(1, -1, 1, min(64, values.size))]}
        with decode.register(model=MODEL, parts=parts, scales={"x": [scales[1]]}) as pool:
            pool.pull(ticket, pages=[0], lossy=lossy, timeout=DEADLINE).wait()
        return result

    return convert


def every_value(name):
    dtype = oracle.TYPES[name]
    if dtype.itemsize < 4:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    # Every sign, exponent and top of the mantissa, at and around each tie.
    tails = [0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
    patterns = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.uint32(tails)
    return patterns.ravel().view(dtype)


def as_real(stored, scale=1.0):
    with np.errstate(invalid="ignore"):
        return stored.astype(np.float32).astype(np.float64) * np.float32(scale)


@pytest.mark.parametrize("scales", [(1.0, 1.0), (0.5, 2.0), (8.0, 0.25), (0.3, 0.7)], ids=str)
@pytest.mark.parametrize("source", oracle.TYPES)
def test_every_value_casts_as_the_reference_does(cluster, source, scales):
    convert, values = converter(cluster), every_value(source)
    for destination in oracle.TYPES:
        actual = convert(values, source, destination, scales)
        expected = oracle.cast(values, destination, *scales)
        both_nan = np.isnan(as_real(actual)) & np.isnan(as_real(expected))
        wrong = np.flatnonzero((oracle.bits(actual) != oracle.bits(expected)) & ~both_nan)[:5]
        assert not wrong.size, f"{values[wrong]} to {destination} gave {actual[wrong]}"


@pytest.mark.parametrize("scales", [(1.0, 1.0), (0.5, 2.0), (4.0, 1.0)], ids=str)
def test_lossy_is_needed_exactly_when_a_finite_value_would_change(cluster, scales):
    convert = converter(cluster)
    for source, destination in itertools.product(oracle.TYPES, repeat=2):
        values = every_value(source)
        values = np.where(np.isfinite(as_real(values)), values, np.zeros_like(values))
        after = as_real(oracle.cast(values, destination, *scales), scales[1])
        arguments = values[:64], source, destination, scales, False
        if np.array_equal(after, as_real(values, scales[0])):
            convert(*arguments)
        else:
            assert error_of(convert, *arguments).code == "FAILED_PRECONDITION"


@pytest.mark.paths
def test_narrowing_needs_lossy_and_saturates(cluster):
    source, destination = cluster.source(Spec(dtype="bfloat16")), cluster.destination(FP8)
    message = destination.refusal(source.offer())
    assert all(word in message for word in ("bfloat16", "float8_e4m3", "lossy")), message
    assert destination.pull(source.offer(), lossy=True).mode == "convert"

    values = np.array([1000, -1000, np.inf, np.nan], oracle.TYPES["bfloat16"])
    result = converter(cluster)(values, "bfloat16", "float8_e4m3")
    np.testing.assert_array_equal(as_real(result), [448, -448, np.nan, np.nan])


@pytest.mark.paths
def test_bytes_under_another_scale_are_never_copied_as_they_are(cluster):
    source = cluster.source(FP8.but(scales=0.5))
    destination = cluster.destination(FP8.but(scales=2.0))
    assert "scale" in destination.refusal(source.offer())
    assert destination.pull(source.offer(), lossy=True).mode == "convert"

    eight = np.array([8], oracle.TYPES["float8_e4m3"])
    assert as_real(converter(cluster)(eight, "float8_e4m3", "float8_e4m3", (0.5, 2.0))) == [2]


@pytest.mark.paths("shm", "tcp", "grpc")
def test_the_wire_carries_the_narrower_type(cluster):
    wide = Spec(dtype="float32")
    for source, destination in (wide, FP8), (FP8, wide):
        offered = cluster.source(source).offer(48)
        report = cluster.destination(destination).pull(offered, lossy=True)
        assert report.bytes == 48 * 2 * 2 * 4 * 8
