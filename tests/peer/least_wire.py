"""The raw bytes of the protocol: tickets, chunks, and the plain order."""

import base64
import struct

import xxhash
from kvferry.v1 import agent_pb2 as pb

VERSION = 1
PLAIN_ORDER = 1
PIECE_BYTES = 32 << 10
CHUNK_BYTES = 256 << 10
GRPC_OPTIONS = [("grpc.max_receive_message_length", 32 << 20)]

TICKET = struct.Struct("<QI?16s12s")
HEADER = struct.Struct("<QQQQ32x")


class Refusal(Exception):
    """An error of either side, with a grpc.StatusCode's name."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


def require(condition, code, message):
    if not condition:
        raise Refusal(code, message)


def hello(incarnation):
    return pb.Hello(version=VERSION, transports=["grpc"], incarnation=incarnation)


def check_hello(other):
    require(other.version == VERSION, "UNIMPLEMENTED", "unknown Hello.version")
    require(not other.required_features, "UNIMPLEMENTED", "unknown Hello.required_features")


def write_ticket(address, incarnation, offer):
    prefix = f"kvf1/{address}/"
    body = TICKET.pack(incarnation, offer.pool, offer.named, offer.key, offer.proof)
    body += struct.pack("<I", xxhash.xxh32_intdigest(prefix.encode() + body))
    return prefix + base64.urlsafe_b64encode(body).decode().rstrip("=")


def read_ticket(ticket):
    """Returns the address, the incarnation and the OfferRef."""
    _, address, body = ticket.split("/")
    incarnation, pool, named, key, proof = TICKET.unpack_from(base64.urlsafe_b64decode(body))
    offer = pb.OfferRef(pool=pool, named=named, key=key, proof=proof)
    intact = write_ticket(address, incarnation, offer) == ticket
    require(intact, "INVALID_ARGUMENT", "the ticket is damaged")
    return address, incarnation, offer


def write_chunk(fetch_id, first, last, payload, verify):
    seed = xxhash.xxh3_64_intdigest(struct.pack("<QQQ", fetch_id, first, last))
    digest = xxhash.xxh3_64_intdigest(payload, seed) if verify else 0
    return HEADER.pack(fetch_id, first, last, digest) + payload


def read_chunk(chunk):
    """Returns the Fetch's id, the first position, one past the last, and the payload."""
    return *HEADER.unpack_from(chunk)[:3], chunk[HEADER.size :]


def steps_of(heads):
    """Cuts contiguous [token, dim] arrays, one for each head, into [token, byte] views."""
    rows = [head.view("uint8") for head in heads]
    return [r[:, at : at + PIECE_BYTES] for r in rows for at in range(0, r.shape[1], PIECE_BYTES)]


def views_of(steps, first, last):
    """The views of the steps that hold the positions from first up to last."""
    n = len(steps[0])
    touched = range(first // n, (last - 1) // n + 1)
    return [steps[step][max(first - step * n, 0) : last - step * n] for step in touched]
