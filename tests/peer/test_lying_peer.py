"""The least peer with one field spoilt at a time. kvferry must name it, and go on working."""

import math

import hurray
import least_wire as wire
import pytest
from kvferry.v1 import agent_pb2 as pb
from least_cases import MODEL, Paged, cache
from least_pool import Pool
from least_puller import DESTINATION_ID, Connection, pull
from least_source import Source

import kvferry

pytestmark = pytest.mark.timeout(60)

TOKENS = 43
VALUES = cache(TOKENS)
SHAPE = [1, 12, 5, 4, 16]
POSITIONS = 2 * 2 * 4 * TOKENS


class Liar(Source):
    """A source whose frames pass through a function on their way out."""

    def __init__(self, spoil, **options):
        self.memory, self.spoil = Paged(VALUES, 5).write(VALUES), spoil
        super().__init__(Pool(MODEL, self.memory.parts), chunk_bytes=1000, **options)

    def connect(self, frames, context):
        for frame in super().connect(frames, context):
            copy = pb.Frame.FromString(frame.SerializeToString())
            self.spoil(copy)
            yield copy

    def ticket(self):
        return self.offer(self.memory.pages, TOKENS).ticket


def assign(message, path, value):
    *parents, name = path.split(".")
    for parent in parents:
        message = message[int(parent)] if parent.isdigit() else getattr(message, parent)
    if isinstance(value, list):
        message.ClearField(name)
        getattr(message, name).extend(value)
    else:
        setattr(message, name, value)


def reply(path, value):
    """Sets a field in the replies that have it."""

    def spoil(frame):
        if frame.reply.HasField(path.split(".")[0]):
            assign(frame.reply, path, value)

    return spoil


def chunk(change):
    """Replaces the chunk at position 0 by what a function makes of its four fields."""

    def spoil(frame):
        if frame.chunk and wire.read_chunk(frame.chunk)[1] == 0:
            frame.chunk = change(*wire.read_chunk(frame.chunk))

    return spoil


def moved(first, last):
    return chunk(lambda i, _, __, data: wire.write_chunk(i, first, last, data, True))


def resized(change):
    return chunk(lambda i, first, last, data: wire.write_chunk(i, first, last, change(data), True))


def descriptor(shape=SHAPE, **options):
    options.setdefault("shard", hurray.Shard(shape, [0] * len(shape)))
    buffer = bytes(2 * math.prod(shape))
    return hurray.Tensor(buffer, hurray.float16, shape, **options).descriptor.encode()


PAGED = hurray.BlockPagedLayout(page_size=5, num_pages=12, paged_axis=0, num_seqs=1)
NO_LAYER = descriptor([60, 4, 16], shard=None, layout=PAGED, aux_buffers=[bytes(48), bytes(8)])
TOO_FAR = descriptor(layout=hurray.StridedLayout([0, 1 << 20, 64, 16, 1]))
FIRST = "planes.0.descriptors"

# Each case has a field, its value, and a pattern for the error. These serve in both roles.
BAD_POOLS = {
    "part out of range": ("planes.0.part", 2, "Plane.part"),
    "region out of range": ("planes.0.region", 1 << 20, "Plane.region"),
    "unsorted parts": ("parts", [b"value", b"key"], 'part "key" is named twice or out of order'),
    "a plane twice": ("planes.0.part", 1, 'part "value", layer 0 is listed twice'),
    "token_block with no axis": ("token_block", 4, "Pool.token_block"),
    "descriptor cut short": (FIRST, descriptor()[:-9], "descriptor 0 .* descriptor_length"),
    "no shard": (FIRST, descriptor(shard=None), "descriptor 0 .* no shard section"),
    "no layer_index": (FIRST, NO_LAYER, "descriptor 0 .* no layer_index"),
    "outside its buffer": (FIRST, TOO_FAR, "descriptor 0 .*byte_size .* last element ends"),
    "too few axes": (FIRST, descriptor(SHAPE[1:]), "descriptor 0 .* its shape is not"),
    "another page size": (FIRST, descriptor([1, 12, 6, 4, 16]), "12 pages of 5 slots, .* 12 of 6"),
    # This error does not name Plane.scales.
    "scales with no group": ("planes.0.scales", [1.0] * 4, "descriptor 0 .* Plane.scales"),
}

BAD_REPLIES = {
    "version": ("hello.version", 2, "UNIMPLEMENTED: .* version 2"),
    "feature": ("hello.required_features", ["teleport"], 'UNIMPLEMENTED: .* feature "teleport"'),
    "no transports": ("hello.transports", [], "no transport works"),
    "window 0": ("attach.window", 0, "Attach.window is 0"),
    "window 257": ("attach.window", 257, "Attach.window is 257"),
    "plan_digest": ("negotiated.plan_digest", 2, "FAILED_PRECONDITION: .* Negotiated.plan_digest"),
    "no planes": ("negotiated.source.planes", [], 'no ticket covers head 0 of part "key"'),
    "negative tokens": ("grant.tokens", -1, "impossible tokens 0 to -1"),
    "huge tokens": ("grant.tokens", 1 << 62, f"impossible tokens 0 to {1 << 62}"),
    "more tokens than pages": ("grant.tokens", 49, "49 tokens need 7 pages"),
    "negative first_token": ("grant.first_token", -1, "impossible tokens -1 to 43"),
    "first_token after tokens": ("grant.first_token", 44, "impossible tokens 44 to 43"),
    "in_place with no pages": ("grant.in_place", True, "the source's block table"),
} | {name: (f"negotiated.source.{path}", *rest) for name, (path, *rest) in BAD_POOLS.items()}

HARMLESS_REPLIES = {
    "incarnation": ("hello.incarnation", 1),
    "transport": ("attach.transport", "pigeon"),
    "a gap in the regions": ("negotiated.source.planes.0.region", 99),
    "too many ready_layers": ("grant.ready_layers", 99),
    "ranks 0": ("grant.ranks", 0),
}

# The first chunk has 31 positions of 32 bytes.
BAD_CHUNKS = {
    "past the fetch": (moved(POSITIONS, POSITIONS + 31), "positions 688 to 719, does not fit"),
    "far past the fetch": (moved(2**64 - 32, 2**64 - 1), f"positions {2**64 - 32} to"),
    "backwards": (moved(31, 0), "positions 31 to 0, does not fit"),
    "short payload": (resized(lambda data: data[:-2]), "chunk of 990 bytes, .* does not fit"),
    "long payload": (resized(lambda data: data + b"xx"), "chunk of 994 bytes, .* does not fit"),
    "over 256 KiB": (resized(lambda data: data * 300), "chunk of 297600 bytes, .* does not fit"),
    "digest": (chunk(lambda *fields: wire.write_chunk(*fields, False)), "digest mismatch"),
    "header cut short": (chunk(lambda *fields: wire.write_chunk(*fields, True)[:40]), "its header"),
}


def cases(table):
    return [pytest.param(*case, id=name) for name, case in table.items()]


@pytest.fixture
def puller(closing):
    """A kvferry pool and its memory. It must still pull from an honest source afterwards."""
    memory = Paged(VALUES, 8, "phsd")
    pool = closing(kvferry.Agent()).register(model=MODEL, parts=memory.parts)
    yield pool, memory
    honest = closing(Liar(lambda frame: None))
    memory.write(VALUES * 0)
    pool.pull([honest.ticket()], pages=memory.pages).wait()
    memory.assert_holds(VALUES)


@pytest.mark.parametrize(("path", "value", "message"), cases(BAD_REPLIES))
def test_a_spoilt_reply_is_refused_before_any_write(closing, puller, path, value, message):
    pool, memory = puller
    liar = closing(Liar(reply(path, value)))
    with pytest.raises(kvferry.Error, match=message):
        pool.pull([liar.ticket()], pages=memory.pages).wait()
    memory.assert_untouched()


@pytest.mark.parametrize(("spoil", "message"), cases(BAD_CHUNKS))
def test_a_spoilt_chunk_fails_the_pull(closing, puller, spoil, message):
    pool, memory = puller
    liar = closing(Liar(spoil))
    with pytest.raises(kvferry.Error, match=f"DATA_LOSS: .*{message}"):
        pool.pull([liar.ticket()], pages=memory.pages, verify=True).wait()
    memory.assert_untouched(but=memory.pages)


def test_positions_that_come_twice_do_not_stand_in_for_others(closing, puller):
    pool, memory = puller
    liar = closing(Liar(moved(31, 62)))
    # The error names neither the positions that came twice nor those that are missing.
    with pytest.raises(kvferry.Error, match="DEADLINE_EXCEEDED"):
        pool.pull([liar.ticket()], pages=memory.pages, timeout=0.5).wait()
    memory.assert_untouched(but=memory.pages)


@pytest.mark.parametrize(("path", "value"), cases(HARMLESS_REPLIES))
def test_a_harmless_lie_goes_unnoticed(closing, puller, path, value):
    pool, memory = puller
    pool.pull([closing(Liar(reply(path, value))).ticket()], pages=memory.pages).wait()
    memory.assert_holds(VALUES)


def test_chunks_without_credit_go_unnoticed(closing, puller):
    pool, memory = puller
    liar = closing(Liar(reply("attach.window", 1), window=1 << 30))
    pool.pull([liar.ticket()], pages=memory.pages).wait()
    memory.assert_holds(VALUES)


@pytest.fixture
def connection(closing):
    """A call to a kvferry source, whose offer must be intact afterwards."""
    memory = Paged(VALUES, 16, "phsd").write(VALUES)
    before = memory.array.copy()
    pool = closing(kvferry.Agent()).register(model=MODEL, parts=memory.parts)
    offer = pool.offer(pages=memory.pages, tokens=TOKENS, first_token=3)
    yield closing(Connection(offer.ticket))
    ours = Paged(VALUES, 5)
    pull(Pool(MODEL, ours.parts), [offer.ticket], ours.pages, begin=3)
    ours.assert_holds(VALUES, 3)
    assert offer.wait(10) == "released"
    assert (memory.array == before).all()


def converse(connection, spoil):
    """Sends each request up to a Fetch, after a function has seen it."""

    def ask(**fields):
        request = pb.Request(**fields)
        spoil(request)
        return connection.ask(**{field.name: value for field, value in request.ListFields()})

    offer, pool = connection.offer, Pool(MODEL, Paged(VALUES, 5).parts).message
    ask(hello=wire.hello(connection.incarnation))
    ask(attach=pb.Attach(transport="grpc"))
    ask(offer=offer, negotiate=pb.Negotiate(destination_id=DESTINATION_ID, destination=pool))
    serial = ask(offer=offer, open=pb.Open()).grant.serial
    fetch = pb.Fetch(serial=serial, destination_id=DESTINATION_ID, begin=3, end=TOKENS)
    ask(offer=offer, fetch=fetch)


def heads(first, count, planes=4):
    return [pb.Fetch.Heads(first=first, count=count)] * planes


FORGED = "PERMISSION_DENIED: this agent did not issue the ticket"
OUTSIDE = "FAILED_PRECONDITION: tokens {} to {} are not within the offer"
NO_PLAN = "FAILED_PRECONDITION: Fetch.destination_id"
NOT_IN_PLAN = "INVALID_ARGUMENT: Fetch.selection"
NOTHING = "INVALID_ARGUMENT: the fetch asks for nothing"

# Each case starts with the kind of request that is spoilt.
BAD_REQUESTS = {
    "version": ("hello", "hello.version", 2, "UNIMPLEMENTED: .* version 2"),
    "feature": ("hello", "hello.required_features", ["teleport"], 'UNIMPLEMENTED: .* "teleport"'),
    "incarnation": ("hello", "hello.incarnation", 1, "ABORTED: .* before a restart"),
    "transport": ("attach", "attach.transport", "pigeon", "does not allow this transport"),
    "forged proof in Negotiate": ("negotiate", "offer.proof", bytes(12), FORGED),
    "forged proof in Open": ("open", "offer.proof", bytes(12), FORGED),
    "forged proof in Fetch": ("fetch", "offer.proof", bytes(12), FORGED),
    "short key": ("open", "offer.key", b"k", FORGED),
    "unknown pool": ("open", "offer.pool", 99, "ABORTED: the offer's pool has been closed"),
    "begin before the window": ("fetch", "fetch.begin", 2, OUTSIDE.format(2, 43)),
    "negative begin": ("fetch", "fetch.begin", -1, OUTSIDE.format(-1, 43)),
    "end after the offer": ("fetch", "fetch.end", 44, OUTSIDE.format(3, 44)),
    "end before begin": ("fetch", "fetch.end", 1, OUTSIDE.format(3, 1)),
    "no tokens": ("fetch", "fetch.end", 3, OUTSIDE.format(3, 3)),
    "negative selection": ("fetch", "fetch.selection", heads(0, -1), "heads .* are impossible"),
    "empty selection": ("fetch", "fetch.selection", heads(0, 0), NOTHING),
    "heads that it lacks": ("fetch", "fetch.selection", heads(2, 10), NOT_IN_PLAN),
    # These errors do not name the field at fault.
    "no transport": ("attach", "attach.transport", "", "Attach.transport was empty"),
    "model": ("negotiate", "negotiate.destination.model", b"m@2", NO_PLAN),
    "unknown destination_id": ("fetch", "fetch.destination_id", 9, NO_PLAN),
    "short selection": ("fetch", "fetch.selection", heads(0, 4, planes=3), NOT_IN_PLAN),
    "serial": ("fetch", "fetch.serial", 1 << 40, "ABORTED: the offer with this serial"),
    "period with no runs": ("fetch", "fetch.period", 4, NOTHING),
} | {
    name: ("negotiate", f"negotiate.destination.{path}", value, f"INVALID_ARGUMENT: .*{message}")
    for name, (path, value, message) in BAD_POOLS.items()
}


@pytest.mark.parametrize(("kind", "path", "value", "message"), cases(BAD_REQUESTS))
def test_a_spoilt_request_is_refused(connection, kind, path, value, message):
    def spoil(request):
        if request.HasField(kind):
            assign(request, path, value)

    with pytest.raises(wire.Refusal, match=message):
        converse(connection, spoil)
    assert connection.chunks == 0


def test_the_same_requests_unspoilt_bring_a_chunk(connection):
    converse(connection, lambda request: None)
    assert connection.chunks == 1
