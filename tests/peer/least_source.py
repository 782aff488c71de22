"""The side that listens, and serves offers of one pool. Its offers have no lease."""

import concurrent.futures
import dataclasses
import itertools
import secrets
import threading

import grpc
import least_wire as wire
from kvferry.v1 import agent_pb2 as pb
from least_pool import check_match, read_planes
from least_wire import require

POOL_NUMBER = 1
KEEPALIVE = [
    ("grpc.http2.min_ping_interval_without_data_ms", 4000),
    ("grpc.keepalive_permit_without_calls", 1),
]


@dataclasses.dataclass
class Offer:
    ticket: str
    ref: pb.OfferRef
    pages: list
    grant: pb.Grant
    released_by: set = dataclasses.field(default_factory=set)
    released: threading.Event = dataclasses.field(default_factory=threading.Event)


class Source:
    def __init__(self, pool, ranks=1, window=4, chunk_bytes=wire.CHUNK_BYTES):
        self.pool, self.ranks, self.window, self.chunk_bytes = pool, ranks, window, chunk_bytes
        self.incarnation = secrets.randbits(64)
        self.offers = {}
        connect = grpc.stream_stream_rpc_method_handler(
            self.connect, pb.Frame.FromString, pb.Frame.SerializeToString
        )
        self.server = grpc.server(
            concurrent.futures.ThreadPoolExecutor(8),
            [grpc.method_handlers_generic_handler("kvferry.v1.Agent", {"Connect": connect})],
            options=wire.GRPC_OPTIONS + KEEPALIVE,
        )
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.stop(None).wait()

    def connect(self, frames, context):
        return Call(self).serve(frames)

    def offer(self, pages, tokens, first_token=0, tag=b""):
        key, proof = secrets.token_bytes(16), secrets.token_bytes(12)
        ref = pb.OfferRef(pool=POOL_NUMBER, key=key, proof=proof)
        grant = pb.Grant(serial=1, first_token=first_token, tokens=tokens, tag=tag)
        grant.ready_layers = len({layer for layer, _ in self.pool.planes})
        grant.ranks = self.ranks
        ticket = wire.write_ticket(self.address, self.incarnation, ref)
        self.offers[key] = Offer(ticket, ref, pages, grant)
        return self.offers[key]

    def find(self, ref, live=True):
        offer = self.offers.get(ref.key)
        require(offer and offer.ref == ref, "PERMISSION_DENIED", "the ticket is not from here")
        require(not (live and offer.released.is_set()), "ABORTED", "the offer has ended")
        return offer


class Call:
    """The state of one puller's connection."""

    def __init__(self, source):
        self.source = source
        self.greeted, self.transport = False, ""
        self.destinations, self.fetches = {}, {}
        self.sent = self.credit = 0

    def serve(self, frames):
        for frame in frames:
            yield from self.guarded(frame.request.id, self.answer, frame.request)
            while self.fetches and self.sent < self.credit + self.source.window:
                fetch_id = next(iter(self.fetches))
                yield from self.guarded(fetch_id, self.next_chunk, fetch_id)

    def guarded(self, request_id, work, argument):
        """Yields the frame for what the work returns or refuses, if there is one."""
        try:
            result = work(argument)
        except wire.Refusal as refusal:
            self.fetches.pop(request_id, None)
            code = grpc.StatusCode[refusal.code].value[0]
            result = pb.Reply(error=pb.Error(code=code, message=refusal.message.encode()))
        if isinstance(result, pb.Reply):
            result.id = request_id
            yield pb.Frame(reply=result)
        elif result:
            yield pb.Frame(chunk=result)

    def answer(self, request):
        source, kind = self.source, request.WhichOneof("body")
        require(self.greeted or kind == "hello", "FAILED_PRECONDITION", "Hello must come first")
        match kind:
            case "hello":
                wire.check_hello(request.hello)
                same = request.hello.incarnation == source.incarnation
                require(same, "ABORTED", "the ticket is from before a restart")
                self.greeted = True
                return pb.Reply(hello=wire.hello(source.incarnation))
            case "attach":
                known = request.attach.transport in ("", "grpc")
                require(known, "INVALID_ARGUMENT", "unknown Attach.transport")
                self.transport = request.attach.transport
                return pb.Reply(attach=pb.Attach(transport=self.transport, window=source.window))
            case "negotiate":
                source.find(request.offer, live=False)
                self.destinations[request.negotiate.destination_id] = request.negotiate.destination
                answer = pb.Negotiated(source=source.pool.message, plan_digest=wire.PLAIN_ORDER)
                return pb.Reply(negotiated=answer)
            case "open":
                return pb.Reply(grant=source.find(request.offer).grant)
            case "fetch":
                offer = source.find(request.offer)
                steps = self.gather(offer, request.fetch)
                self.fetches[request.id] = offer, self.cut(request.id, steps, request.fetch.verify)
            case "release":
                offer = source.find(request.offer, live=False)
                offer.released_by.add(request.release.rank)
                if len(offer.released_by) >= request.release.ranks:
                    offer.released.set()
                return pb.Reply()
            case "renew" | "claim" | "confirm":
                source.find(request.offer)
                return pb.Reply()
            case "ping":
                return pb.Reply()
            case "credit":
                self.credit = request.credit
            case "stop":
                self.fetches.pop(request.id, None)
            case "forget" | "reads_ended" | "slot_read":
                pass
            case _:
                raise wire.Refusal("UNIMPLEMENTED", "unknown request")
        return None

    def gather(self, offer, fetch):
        """Checks a Fetch, and copies out its steps."""
        pool, grant = self.source.pool, offer.grant
        require(self.transport, "FAILED_PRECONDITION", "no transport is attached")
        require(not fetch.period, "UNIMPLEMENTED", "Fetch.period is not supported")
        require(fetch.serial == grant.serial, "ABORTED", "Fetch.serial is of another offer")
        within = grant.first_token <= fetch.begin < fetch.end <= grant.tokens
        require(within, "INVALID_ARGUMENT", "Fetch.begin and Fetch.end are outside the offer")
        destination = self.destinations.get(fetch.destination_id)
        require(destination, "FAILED_PRECONDITION", "unknown Fetch.destination_id")
        check_match(pool.message, destination)
        planes = read_planes(destination)
        selection = [range(heads.first, heads.first + heads.count) for heads in fetch.selection]
        selection = selection or [plane.heads for plane in planes.values()]
        require(len(selection) == len(planes), "INVALID_ARGUMENT", "wrong Fetch.selection length")
        tokens = range(fetch.begin, fetch.end)
        return wire.steps_of(
            pool.arrays[key][pool.index(key, offer.pages, tokens, head)]
            for key, heads in zip(planes, selection, strict=True)
            if key in pool.planes
            for head in pool.planes[key].among(heads)
        )

    def cut(self, fetch_id, steps, verify):
        """Yields chunks of equal counts of positions, whatever steps they fall in."""
        total = sum(len(step) for step in steps)
        count = max(1, self.source.chunk_bytes // max((s.shape[1] for s in steps), default=1))
        for first, last in itertools.pairwise([*range(0, total, count), total]):
            payload = b"".join(view.tobytes() for view in wire.views_of(steps, first, last))
            yield wire.write_chunk(fetch_id, first, last, payload, verify)

    def next_chunk(self, fetch_id):
        offer, chunks = self.fetches[fetch_id]
        chunk = next(chunks, None)
        if chunk is None:
            del self.fetches[fetch_id]
            return None
        self.source.find(offer.ref)
        self.sent += 1
        return chunk
