"""Caches for the tests, in plain NumPy. This is no part of the peer."""

import numpy as np

MODEL = "model@1"
PARTS = ("key", "value")
SENTINEL = 77


def cache(tokens, heads=4, dim=16, layers=2, dtype="float16"):
    """One request's values, as [part, layer, token, head, dim]. None is the sentinel or zero."""
    shape = len(PARTS), layers, tokens, heads, dim
    random = np.random.default_rng(0)
    if dtype == "int8":
        return random.choice(np.r_[-128:0, 1:SENTINEL], shape).astype(dtype)
    return (1 + random.random(shape, "float32") * 60).astype(dtype)


class Paged:
    """Memory for such values, full of the sentinel, with a shuffled table and spare pages.

    The order gives the axes in memory: page, slot, head and dim, with x for a split dim's inner.
    """

    def __init__(self, like, page_size, order="pshd", dtype=None):
        parts, layers, tokens, heads, dim = like.shape
        needed = -(-tokens // page_size)
        self.page_size = page_size
        self.pages = np.random.default_rng(page_size).permutation(needed + 3)[:needed].tolist()
        sizes = {"p": needed + 3, "s": page_size, "h": heads, "d": dim}
        if "x" in order:
            sizes.update(d=dim // 4, x=4)
        shape = parts, layers, *(sizes[axis] for axis in order)
        memory = np.full(shape, SENTINEL, dtype or like.dtype)
        self.array = memory.transpose(0, 1, *(2 + order.index(axis) for axis in sizes))
        self.parts = {name: list(part) for name, part in zip(PARTS, self.array, strict=True)}

    def slots(self, begin, end):
        tokens = np.arange(begin, end)
        return np.s_[:, :, np.array(self.pages)[tokens // self.page_size], tokens % self.page_size]

    def write(self, values):
        self.array[self.slots(0, values.shape[2])] = values.reshape(
            values.shape[:3] + self.array.shape[4:]
        )
        return self

    def assert_holds(self, values, begin=0):
        """The tokens from begin on are there, and pages that have none of them are untouched."""
        end = values.shape[2]
        found = self.array[self.slots(begin, end)]
        np.testing.assert_array_equal(found, values[:, :, begin:].reshape(found.shape))
        self.assert_untouched(but=self.pages[begin // self.page_size :])

    def assert_untouched(self, but=()):
        assert (np.delete(self.array, list(but), axis=2) == SENTINEL).all()
