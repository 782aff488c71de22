"""Prefill's bootstrap port. It has no authentication, so it holds nothing secret.

It lists each rank's agent and labels. Decode gets the issuers from those agents, by `lookup`.
"""

import asyncio
import collections
import secrets
import socket
import threading
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from sglang.srt.disaggregation.base.conn import BaseKVBootstrapServer

MAX_BYTES = 4 << 20  # Of a request or a listing.
_MAX_ROOMS = 65536

_Body = TypeVar("_Body")
_Count = Annotated[int, msgspec.Meta(ge=1, le=4096)]
_Index = Annotated[int, msgspec.Meta(ge=0, lt=4096)]
_Text = Annotated[str, msgspec.Meta(max_length=300)]


class Server(msgspec.Struct, frozen=True):
    dp_size: _Count
    ranks: _Count  # In each DP group.
    stages: _Count
    follow_bootstrap_room: bool
    http_port: Annotated[int, msgspec.Meta(ge=0, le=65535)]


class Row(msgspec.Struct, frozen=True):
    server: Server
    dp_rank: _Index
    rank: _Index
    address: _Text
    labels: Annotated[dict[_Text, _Text], msgspec.Meta(max_length=16)]  # By the cache's name.


class Registration(msgspec.Struct):
    row: Row
    owner: _Text  # Only the rank that made a row may change it.


class Placement(msgspec.Struct):
    bootstrap_room: int
    dp_rank: _Index


class _Query(msgspec.Struct):
    bootstrap_rooms: list[int]


class BootstrapServer(BaseKVBootstrapServer):  # type: ignore[misc]
    def __init__(self, host: str, port: int) -> None:
        self._rows: dict[tuple[int, int], Registration] = {}
        self._rooms: collections.OrderedDict[int, int] = collections.OrderedDict()
        app = web.Application(client_max_size=MAX_BYTES)
        app.router.add_get("/health", self._health)
        app.router.add_get("/kvferry", self._list)
        app.router.add_put("/kvferry", self._register)
        app.router.add_post("/register_dp_rank", self._place)
        app.router.add_post("/query_dp_ranks", self._query)  # SGLang's own decode asks this.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
        options = {"sock": listener, "handle_signals": False, "print": None, "access_log": None}
        options["loop"] = asyncio.new_event_loop()
        threading.Thread(target=web.run_app, args=[app], kwargs=options, daemon=True).start()

    @staticmethod
    async def _body(request: web.Request, kind: type[_Body]) -> _Body:
        try:
            return msgspec.json.decode(await request.read(), type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="OK")

    async def _list(self, _: web.Request) -> web.Response:
        rows = [self._rows[place].row for place in sorted(self._rows)]
        if not rows or len(rows) < rows[0].server.dp_size * rows[0].server.ranks:
            raise web.HTTPServiceUnavailable(text="some ranks have yet to start")
        return web.Response(body=msgspec.json.encode(rows), content_type="application/json")

    async def _register(self, request: web.Request) -> web.Response:
        new = await self._body(request, Registration)
        row, server = new.row, next(iter(self._rows.values()), new).row.server
        owner = self._rows.get((row.dp_rank, row.rank), new).owner
        fits = row.server == server and row.dp_rank < server.dp_size and row.rank < server.ranks
        if not fits or not secrets.compare_digest(owner.encode(), new.owner.encode()):
            raise web.HTTPConflict(text="another process has this rank, or other parallel sizes")
        self._rows[row.dp_rank, row.rank] = new
        return web.Response()

    async def _place(self, request: web.Request) -> web.Response:
        placement = await self._body(request, Placement)
        self._rooms[placement.bootstrap_room] = placement.dp_rank
        if len(self._rooms) > _MAX_ROOMS:
            self._rooms.popitem(last=False)
        return web.Response()

    async def _query(self, request: web.Request) -> web.Response:
        rooms = (await self._body(request, _Query)).bootstrap_rooms
        return web.json_response({room: self._rooms[room] for room in rooms if room in self._rooms})
