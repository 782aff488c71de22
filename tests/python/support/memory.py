"""KV memory in any layout, carved from one buffer so that stray writes show."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

import kvferry
from support import oracle

# Memory orders, outermost axis first: Layer, Kind (key or value), Page, Slot, Head
# and Dim, with X the inner part of a split dim. A pair is for key, then value.
ENGINE_LAYOUTS = {
    "flash_nhd": "LKPSHD",
    "flash_hnd": "LKPHSD",
    "blocks_first_nhd": "LPKSHD",
    "blocks_first_hnd": "LPKHSD",
    "packed_lbhnc": "LPHSKD",
    "packed_lbnhc": "LPSHKD",
    "packed_lhbnc": "LHPSKD",
    "cross_layer_blhnc": "PLHSKD",
    "cross_layer_blnhc": "PLSHKD",
    "cross_layer_bhlnc": "PHLSKD",
    "vllm_cpu": ("LKPHDS", "LKPHSD"),
    "rocm": ("LPKHDSX", "LPKHDS"),
    "sglang": "KLPSHD",
    "tensorrt_llm": "PLKHSD",
}
TOKEN_MAJOR = ENGINE_LAYOUTS["flash_nhd"]
HEAD_MAJOR = ENGINE_LAYOUTS["flash_hnd"]

SENTINEL = 0x5A
NAN = 0xFF  # Repeated, it is a NaN in every float type.
_GUARD_BYTES = 256


@dataclass(frozen=True)
class Spec:
    """Some parts of one rank's pool."""

    layout: str | tuple = TOKEN_MAJOR
    parts: tuple = ("key", "value")
    dtype: str = "float16"
    pages: int = 32
    slots: int = 16
    dim: int = 8
    split: int = 8  # The length of X.
    total_layers: int = 2
    total_heads: int = 4
    layers: tuple | None = None  # The default is all.
    first_head: int = 0
    heads: int | None = None  # The default is all.
    rank: int = 0
    ranks: int = 1
    token_rank: int = 0
    token_ranks: int = 1
    token_block: int = 1
    scales: object = None  # Broadcasts to [part, model layer, model head].
    padding: dict = field(default_factory=dict)  # Spare elements after each run of an axis.
    reversed_axes: str = ""

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def split_over(self, tp=1, pp=1, cp=1):
        """One spec for each rank, with heads dealt out as vLLM does."""
        stages = np.array_split(np.array(self.layer_numbers), pp)
        return [
            self.but(
                layers=tuple(layers.tolist()),
                first_head=index * self.total_heads // tp,
                heads=max(1, self.total_heads // tp),
                rank=(stage * cp + token_rank) * tp + index,
                ranks=tp * pp * cp,
                token_rank=token_rank,
                token_ranks=cp,
            )
            for stage, layers in enumerate(stages)
            for token_rank in range(cp)
            for index in range(tp)
        ]

    def held(self, tokens):
        """Those of the first `tokens` that lie in its pages, in order."""
        every = np.arange(tokens)
        return every[every // self.token_block % self.token_ranks == self.token_rank]

    @property
    def layer_numbers(self):
        return tuple(range(self.total_layers)) if self.layers is None else self.layers

    @property
    def head_range(self):
        return range(self.first_head, self.first_head + (self.heads or self.total_heads))

    def scale(self, part, layer):
        """For each head of the model."""
        shape = len(self.parts), self.total_layers, self.total_heads
        scales = np.broadcast_to(np.float32(1 if self.scales is None else self.scales), shape)
        return scales[self.parts.index(part), layer]

    def values(self, part, layer, tokens, seed):
        """What a request stores, as [token, model head, dim]."""
        shape = tokens, self.total_heads, self.dim
        return oracle.random_values(self.dtype, shape, seed, part, layer)

    def geometry(self, order):
        """Sizes and strides by axis, the first element's offset and the element count."""
        split = self.split if "X" in order else 1
        sizes = {
            "L": len(self.layer_numbers),
            "K": len(self.parts),
            "P": self.pages,
            "S": self.slots,
            "H": len(self.head_range),
            "D": self.dim // split,
            "X": split,
        }
        strides, offset, run = {}, 0, 1
        for axis in reversed(order):
            strides[axis] = -run if axis in self.reversed_axes else run
            offset += run * (sizes[axis] - 1) if axis in self.reversed_axes else 0
            run = run * sizes[axis] + self.padding.get(axis, 0)
        return sizes, strides, max(offset, 0), run

    @property
    def orders(self):
        return [self.layout] * len(self.parts) if isinstance(self.layout, str) else self.layout

    def allocate(self, shared=False):
        elements = max(self.geometry(order)[3] for order in self.orders)
        size = elements * oracle.numpy_type(self.dtype).itemsize + 2 * _GUARD_BYTES
        if shared:
            return np.frombuffer(kvferry.allocate(size), np.uint8)
        return np.zeros(size, np.uint8)

    def views(self, buffer):
        """By part, each layer's [page, slot, head, dim] as unsigned integers."""
        width = oracle.numpy_type(self.dtype).itemsize
        views = {}
        for kind, (part, order) in enumerate(zip(self.parts, self.orders, strict=True)):
            sizes, strides, offset, _ = self.geometry(order)
            axes = "PSHDX" if "X" in order else "PSHD"
            views[part] = [
                np.ndarray(
                    [sizes[axis] for axis in axes],
                    f"u{width}",
                    buffer,
                    _GUARD_BYTES + width * (offset + kind * strides["K"] + index * strides["L"]),
                    [width * strides[axis] for axis in axes],
                )
                for index in range(sizes["L"])
            ]
        return views

    def store(self, buffer, table, start, end, values_of, only_layer=None):
        """Puts the tokens from start to end of `values_of(part, layer)` in their slots."""
        held = self.held(end)
        places = np.flatnonzero(held >= start)
        self.put(buffer, table, places, lambda *at: values_of(*at)[held[places]], only_layer)

    def put(self, buffer, table, places, rows_of, only_layer=None):
        entries, slots = np.divmod(places, self.slots)
        pages = np.asarray(table, int)[entries]
        heads = slice(self.head_range.start, self.head_range.stop)
        for part, views in self.views(buffer).items():
            for layer, view in zip(self.layer_numbers, views, strict=True):
                if only_layer not in (None, layer):
                    continue
                rows = oracle.bits(rows_of(part, layer))[:, heads]
                view[pages, slots] = rows.reshape(len(pages), *view.shape[2:])

    def table(self, tokens, seed=0):
        """A shuffled block table."""
        pages = np.random.default_rng(seed).permutation(self.pages)
        return pages[: -(-len(self.held(tokens)) // self.slots)].tolist()


def sized(mebibytes, layers=8):
    """A spec whose pool has this size, in pieces of 32 KiB."""
    return Spec(total_layers=layers, total_heads=8, dim=128, pages=mebibytes * 16 // layers)
