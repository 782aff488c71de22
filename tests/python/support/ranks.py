"""Registered pools with known contents, and what a pull must leave in them."""

from dataclasses import dataclass, replace

import numpy as np

import kvferry
from support import gpu, oracle
from support.memory import NAN, SENTINEL
from support.workers import DEADLINE, Resident

MODEL = "m@a"


@dataclass(frozen=True)
class Offered:
    """An offer, with what is needed to work out its contents anywhere."""

    specs: tuple
    tokens: int
    seed: int
    ticket: str
    offer: object

    def end(self):
        return self.offer.wait(DEADLINE)

    def detached(self):
        return replace(self, offer=None)


def _registered_scales(spec, part):
    per_head = [spec.scale(part, layer)[spec.head_range] for layer in spec.layer_numbers]
    return [float(row[0]) if (row == row[0]).all() else row for row in per_head]


class Rank(Resident):
    """A pool made of the parts of all `specs`, each spec in a buffer of its own."""

    def __init__(
        self, agent, specs, *, model=MODEL, shared=False, on_gpu=False, fill=SENTINEL, buffers=None
    ):
        self.agent = agent
        self.specs = tuple(specs)
        buffers = buffers or [spec.allocate(shared) for spec in specs]
        self._memories = [
            gpu.allocate(len(buffer), shared) if on_gpu else gpu.HostMemory(buffer)
            for buffer in buffers
        ]
        if fill is not None:
            self.fill(fill)
        parts, shard, dtype, scales = {}, {}, {}, {}
        for spec, memory in zip(specs, self._memories, strict=True):
            for part, views in spec.views(memory.host).items():
                parts[part] = [memory.array(view) for view in views]
                dtype[part] = spec.dtype
                shard[part] = kvferry.Shard(
                    layers=spec.layer_numbers,
                    first_head=spec.first_head,
                    total_heads=spec.total_heads,
                    token_rank=spec.token_rank,
                    token_ranks=spec.token_ranks,
                    token_block=spec.token_block,
                )
                if spec.scales is not None:
                    scales[part] = _registered_scales(spec, part)
        self.pool = agent.register(
            model=model,
            parts=parts,
            shard=shard,
            rank=specs[0].rank,
            ranks=specs[0].ranks,
            dtype=dtype,
            scales=scales,
        )

    @property
    def buffers(self):
        for memory in self._memories:
            memory.download()
        return [memory.host for memory in self._memories]

    @property
    def parts(self):
        pairs = zip(self.specs, self.buffers, strict=True)
        return {part: views for spec, buffer in pairs for part, views in spec.views(buffer).items()}

    def upload(self):
        """After a write to `buffers`."""
        for memory in self._memories:
            memory.upload()

    def fill(self, byte):
        for memory in self._memories:
            memory.host.fill(byte)
        self.upload()

    def holds_only(self, byte=SENTINEL):
        return all(buffer.min() == buffer.max() == byte for buffer in self.buffers)

    def pages_hold_only(self, byte):
        views = [view for views in self.parts.values() for view in views]
        return all((view == np.uint8([byte] * 8).view(view.dtype)[0]).all() for view in views)


class Source(Rank):
    """What no request has written is NaN, so a slot that should not travel shows."""

    def __init__(self, agent, specs, fill=NAN, **options):
        super().__init__(agent, specs, fill=fill, **options)

    def write(self, table, tokens, seed=0, first_token=0, only_layer=None, end=None):
        for spec, buffer in zip(self.specs, self.buffers, strict=True):

            def values_of(part, layer, spec=spec):
                return spec.values(part, layer, tokens, seed)

            spec.store(
                buffer, table, first_token, tokens if end is None else end, values_of, only_layer
            )
        self.upload()

    def offer(
        self, tokens=40, *, table=None, seed=0, first_token=0, end=None, write=True, **options
    ):
        """Ranks that give the same `tokens` and `seed` hold shards of one request.

        This one holds those from `first_token` to `end`.
        """
        end = tokens if end is None else end
        if table is None:
            table = self.specs[0].table(tokens, seed=1000 + self.specs[0].rank)
        if write:
            self.write(table, tokens, seed, first_token, end=options.get("ready_tokens", end))
        options.setdefault("lease", 4 * DEADLINE)
        offer = self.pool.offer(pages=table, tokens=end, first_token=first_token, **options)
        return Offered(self.specs, tokens, seed, offer.ticket, offer)

    def extend(self, offered, ready_tokens, first_token=0):
        """Computes more of an offer that grows, in its usual table."""
        spec = self.specs[0]
        table = spec.table(offered.tokens, seed=1000 + spec.rank)
        self.write(table, offered.tokens, offered.seed, first_token, end=ready_tokens)
        offered.offer.extend(table[: len(spec.table(ready_tokens))], ready_tokens)


def _arriving(offered, spec, part, layer):
    """A request's values, as a pool of this spec must store them."""
    source = next(candidate for candidate in offered.specs if part in candidate.parts)
    values = source.values(part, layer, offered.tokens, offered.seed)
    scales = source.scale(part, layer)[:, None], spec.scale(part, layer)[:, None]
    if source.dtype == spec.dtype and np.array_equal(*scales):
        return values
    return oracle.cast(values, spec.dtype, *scales)


class Destination(Rank):
    def table_for(self, offered):
        return self.specs[0].table(offered.tokens)

    def expected(self, offered, table=None, tokens=None, first_token=0, skip_tokens=0):
        """The buffers as they must be after a pull that starts now."""
        table = self.table_for(offered) if table is None else table
        end = offered.tokens if tokens is None else tokens
        start = max(first_token, skip_tokens)
        buffers = [buffer.copy() for buffer in self.buffers]
        for spec, buffer in zip(self.specs, buffers, strict=True):
            skip, first, last = (len(spec.held(count)) for count in (skip_tokens, start, end))
            if first >= last:
                continue
            places = np.arange(max(first - first % spec.slots, skip), last + -last % spec.slots)
            zeros = np.zeros((len(places), spec.total_heads, spec.dim), np.uint8)
            spec.put(buffer, table, places, lambda *_, z=zeros: z)
            spec.store(
                buffer, table, start, end, lambda *at, spec=spec: _arriving(offered, spec, *at)
            )
        return buffers

    def assert_equals(self, expected):
        for actual, wanted in zip(self.buffers, expected, strict=True):
            if not np.array_equal(actual, wanted):
                wrong = np.flatnonzero(actual != wanted)
                raise AssertionError(
                    f"{len(wrong)} of {len(actual)} bytes are wrong, at {wrong[:8]}...: "
                    f"{actual[wrong[:8]]} in place of {wanted[wrong[:8]]}"
                )

    def start(self, *offers, table=None, **options):
        options.setdefault("timeout", DEADLINE)
        table = self.table_for(offers[0]) if table is None else table
        return self.pool.pull([offered.ticket for offered in offers], pages=table, **options)

    def pull(self, *offers, table=None, **options):
        """Pulls, compares the whole destination with the reference, and gives the report."""
        span = {k: v for k, v in options.items() if k in ("tokens", "first_token", "skip_tokens")}
        expected = self.expected(offers[0], table, **span)
        report = self.start(*offers, table=table, **options).wait(2 * DEADLINE)
        self.assert_equals(expected)
        return report

    def failure(self, *offers, **options):
        """The error of a pull that must fail and write nothing."""
        before = [buffer.copy() for buffer in self.buffers]
        error = error_of(lambda: self.start(*offers, **options).wait(2 * DEADLINE))
        self.assert_equals(before)
        return error

    def refusal(self, *offers, **options):
        """The message of a pull that must be refused."""
        error = self.failure(*offers, **options)
        assert error.code == "FAILED_PRECONDITION", error
        return error.message


def error_of(function, *args, **kwargs):
    try:
        result = function(*args, **kwargs)
    except kvferry.Error as error:
        return error
    raise AssertionError(f"expected a kvferry.Error, but got {result!r}")
