"""The side that dials, and fills its pool."""

import contextlib
import itertools
import queue

import grpc
import least_wire as wire
import numpy as np
from kvferry.v1 import agent_pb2 as pb
from least_pool import check_match, read_planes
from least_wire import require

CODES = {code.value[0]: code.name for code in grpc.StatusCode}
DESTINATION_ID = 1


class Connection:
    """A call to the source of one ticket, with one request open at a time."""

    def __init__(self, ticket):
        address, self.incarnation, self.offer = wire.read_ticket(ticket)
        self.channel = grpc.insecure_channel(address, wire.GRPC_OPTIONS)
        connect = self.channel.stream_stream(
            "/kvferry.v1.Agent/Connect", pb.Frame.SerializeToString, pb.Frame.FromString
        )
        self.outbox = queue.SimpleQueue()
        self.frames = connect(iter(self.outbox.get, None))
        self.ids = itertools.count(1)
        self.chunks = 0
        self.succeeded = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.outbox.put(None)
        self.channel.close()

    def send(self, **fields):
        request = pb.Request(id=next(self.ids), **fields)
        self.outbox.put(pb.Frame(request=request))
        return request.id

    def receive(self, request_id):
        """The next frame that answers this request. Raises if it is an error."""
        for frame in self.frames:
            if frame.HasField("chunk"):
                self.chunks += 1
                self.send(credit=self.chunks)
                if wire.read_chunk(frame.chunk)[0] == request_id:
                    return frame
            elif frame.reply.id == request_id:
                error = frame.reply.error
                require(not error.code, CODES[error.code], error.message.decode(errors="replace"))
                return frame
        raise wire.Refusal("UNAVAILABLE", "the source ended the call")

    def ask(self, **fields):
        return self.receive(self.send(**fields)).reply

    def greet(self):
        wire.check_hello(self.ask(hello=wire.hello(self.incarnation)).hello)
        self.window = self.ask(attach=pb.Attach(transport="grpc")).attach.window

    def negotiate(self, pool):
        negotiate = pb.Negotiate(destination_id=DESTINATION_ID, destination=pool)
        answer = self.ask(offer=self.offer, negotiate=negotiate).negotiated
        check_match(pool, answer.source)
        plain = answer.plan_digest == wire.PLAIN_ORDER
        require(plain, "FAILED_PRECONDITION", "plan_digest is not that of the plain order")
        self.planes, self.whole = read_planes(answer.source), answer.source.whole

    def open(self):
        self.grant = self.ask(offer=self.offer, open=pb.Open()).grant
        require(not self.grant.grows, "UNIMPLEMENTED", "Grant.grows is not supported")

    def fetch(self, selection, tokens, verify):
        """Takes a range of heads by plane. Returns [token, dim] values by plane and head."""
        fetch = pb.Fetch(serial=self.grant.serial, destination_id=DESTINATION_ID, verify=verify)
        fetch.begin, fetch.end = tokens.start, tokens.stop
        values = {}
        for key, heads in selection.items():
            fetch.selection.add(first=heads.start, count=len(heads))
            for head in heads:
                plane = self.planes[key]
                values[key, head] = np.empty((len(tokens), plane.dim), plane.dtype)
        steps = wire.steps_of(values.values())
        missing = np.ones(len(steps) * len(tokens), bool)
        fetch_id = self.send(offer=self.offer, fetch=fetch)
        while missing.any():
            chunk = self.receive(fetch_id).chunk
            _, first, last, payload = wire.read_chunk(chunk)
            intact = chunk == wire.write_chunk(fetch_id, first, last, payload, verify)
            require(intact and first < last <= len(missing), "DATA_LOSS", "a chunk is damaged")
            views = wire.views_of(steps, first, last)
            sizes = np.cumsum([view.size for view in views])
            require(sizes[-1] == len(payload), "DATA_LOSS", "a payload has the wrong size")
            pieces = np.split(np.frombuffer(payload, "uint8"), sizes[:-1])
            for view, piece in zip(views, pieces, strict=True):
                view[:] = piece.reshape(view.shape)
            missing[first:last] = False
        return values


def select(pool, sources, tokens):
    """For each source, the heads to take by plane. A head with several copies is taken once.

    kvferry refuses a selection with a head that it does not hold, so each is cut to the source's.
    """
    missing = {key: set(plane.heads) for key, plane in pool.planes.items()}
    selections = []
    for source in sources:
        covers = source.grant.first_token <= tokens.start and tokens.stop <= source.grant.tokens
        require(covers, "FAILED_PRECONDITION", "an offer lacks some of the tokens")
        alone = len(sources) == 1 or not source.whole
        require(alone, "FAILED_PRECONDITION", "a whole source is not the only one")
        selections.append(dict.fromkeys(pool.planes, range(0)))
        for key in pool.planes.keys() & source.planes.keys():
            heads = source.planes[key].among(pool.planes[key].heads)
            if missing[key].intersection(heads):
                selections[-1][key] = heads
                missing[key].difference_update(heads)
    require(not any(missing.values()), "FAILED_PRECONDITION", "no source has some of the heads")
    return selections


def release(source, rank, ranks):
    with contextlib.suppress(wire.Refusal, grpc.RpcError):
        message = pb.Release(rank=rank, ranks=ranks, succeeded=source.succeeded)
        source.ask(offer=source.offer, release=message)


def pull(pool, tickets, pages, begin=0, tag=b"", verify=False, rank=0, ranks=1):
    """Fills the pages with the offered tokens from begin on. Returns the closed connections."""
    with contextlib.ExitStack() as stack:
        sources = [stack.enter_context(Connection(ticket)) for ticket in tickets]
        for source in sources:
            source.greet()
            stack.callback(release, source, rank, ranks)
        for source in sources:
            source.negotiate(pool.message)
            source.open()
            require(source.grant.tag == tag, "FAILED_PRECONDITION", "the tags differ")
        tokens = range(begin, max(source.grant.tokens for source in sources))
        for source, selection in zip(sources, select(pool, sources, tokens), strict=True):
            if not any(selection.values()):
                continue
            for (key, head), values in source.fetch(selection, tokens, verify).items():
                plane = source.planes[key]
                if plane.scales:
                    values = values.astype("float32") * plane.scales[head - plane.heads.start]
                pool.arrays[key][pool.index(key, pages, tokens, head)] = values
        for source in sources:
            source.succeeded = True
    return sources
