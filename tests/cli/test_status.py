"""`kvferry status`, against agents in this process."""

import base64
import contextlib
import json
import socket

import grpc
import pytest

import kvferry
from command import error_of, run
from support.memory import HEAD_MAJOR, Spec
from support.ranks import MODEL, Destination, Source
from support.scrape import get, series
from support.sidecars import Sidecar
from support.tls import Authority, flags
from support.workers import eventually


@pytest.fixture
def agents():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(kvferry.Agent(**options))


def status(agent, *arguments):
    return json.loads(run("status", agent.address, "--json", *arguments).stdout)


def pick(entry, *names):
    return tuple(entry[name] for name in names)


def test_it_lists_pools_peers_plans_and_work(agents):
    prefill, decode = agents(transports=["tcp"], http="127.0.0.1:0"), agents()
    source = Source(prefill, [Spec()])
    destination = Destination(decode, [Spec(HEAD_MAJOR).split_over(tp=2)[1]])
    destination.pull(source.offer(40, lease=500))
    stale = Destination(decode, [Spec(dim=24)])
    stale.refusal(source.offer(1))
    halfway = source.offer(20, ready_layers=1, lease=100)
    destination.start(halfway, timeout=200).wait_layer(0)
    eventually(lambda: prefill.stats()["offers"] == 2)

    told = status(prefill)
    assert pick(told, "version", "address", "http_address", "ready", "transports") == (
        (kvferry.__version__, prefill.address, prefill.http_address, True, ["tcp"])
    )
    assert told["counts"] == {
        "pools": 1,
        "peers": 1,
        "plans": 1,
        "offers": 2,
        "pulls": 0,
        "engines": 0,
    }
    (pool,) = told["pools"]
    assert pick(pool, "model", "parts", "types") == (MODEL, ["key", "value"], ["float16"])
    assert pick(pool, "layers", "heads", "page_size", "pages", "pages_held") == (2, 4, 16, 32, 3)
    assert pick(told["peers"][0], "role", "address", "transport") == ("puller", "127.0.0.1", "tcp")
    waiting, read = told["offers"]
    assert pick(waiting, "tokens", "ready_layers", "layers") == (20, 1, 2)
    assert waiting["age_seconds"] + waiting["seconds_left"] == pytest.approx(100)
    assert pick(read, "tokens", "released_ranks", "ranks") == (40, 1, 2)

    decode.drain(0)
    told = status(decode)
    assert not told["ready"]
    assert pick(told["totals"], "pulls_succeeded", "pulls_failed") == (1, 1)
    assert pick(told["pools"][0], "first_head", "heads", "total_heads", "rank") == (2, 2, 4, 1)
    assert pick(told["peers"][0], "role", "address", "state") == (
        "source",
        prefill.address,
        "ready",
    )
    plan, refusal = told["plans"]
    assert pick(plan, "mode", "token_bytes", "lossy") == ("convert", 2 * 2 * 2 * 8 * 2, False)
    assert refusal["mode"] == "refusal"
    assert "dim differs" in refusal["reason"]
    (pull,) = told["pulls"]
    assert pick(pull, "state", "sources", "bytes") == ("moving", [prefill.address], 20 * 128)
    assert pull["bytes_done"] == pull["bytes"] / 2
    assert pull["waits_for"] == "offer"

    text = run("status", decode.address).stdout
    for words in "draining", MODEL, "2-3 of 4", "convert", "dim differs", "Pulls: 1", "moving":
        assert words in text


def test_no_answer_holds_a_secret(agents):
    agent = agents()
    source = Source(agent, [Spec()])
    offered = source.offer(ready_layers=1, name="request-name", tag="prompt-digest")
    destination = Destination(agent, [Spec()])
    destination.start(offered, tag="prompt-digest").wait_layer(0)
    with grpc.insecure_channel(agent.address, [("grpc.enable_http_proxy", 0)]) as channel:
        told = b"".join(
            channel.unary_unary(f"/kvferry.v1.Monitor/{method}")(b"", timeout=30)
            for method in ("GetStatus", "GetHost")
        )
    told += (run("status", agent.address).stdout + agent.metrics()).encode()
    assert b"moving" in told
    for secret in offered.ticket, source.pool.issuer:
        text = secret.rpartition("/")[2]
        keys = base64.urlsafe_b64decode(text + "==")[12:]  # After the incarnation and the pool.
        for form in text.encode(), keys, keys.hex().encode():
            assert not any(form[i : i + 8] in told for i in range(len(form) - 7))
        assert text[-8:] not in error_of("status", secret)
    assert b"request-name" not in told
    assert b"prompt-digest" not in told


def test_the_answer_is_bounded_and_users_text_stays_text(agents):
    agent = agents()
    model = "\x1b[2J\n" + "é" * 500
    sources = [Source(agent, [Spec(pages=1)], model=model) for _ in range(130)]
    for lease in range(3000, 100, -1):
        sources[0].pool.offer(pages=[0], tokens=1, lease=lease * 10)
    told = status(agent)
    assert pick(told["counts"], "pools", "offers") == (130, 2900)
    assert len(told["pools"]) == len(told["offers"]) == 128
    assert told["offers"][0]["seconds_left"] < 1010
    text = run("status", agent.address).stdout
    assert "Offers: 2,900, of which 128 follow" in text
    assert "\x1b" not in text
    assert len(text.splitlines()) < 2 * 128 + 20
    assert len(text) < 64_000


def test_it_is_behind_the_agents_tls(agents, tmp_path_factory, monkeypatch):
    ours, theirs = (Authority(tmp_path_factory.mktemp("authority")) for _ in range(2))
    agent, named = agents(tls=ours.tls("agent")), agents(tls=ours.tls("named", "DNS:kv.internal"))
    operator = ours.tls("operator")

    def refusal(agent, *arguments):
        return error_of("status", agent.address, *arguments, status=1)

    assert status(agent, *flags(operator))["ready"]
    assert "pass --tls-cert" in refusal(agent)
    assert "turns this one away" in refusal(agent, *flags(theirs.tls("stranger", trusts=ours)))
    assert "as --tls-ca" in refusal(agent, *flags(ours.tls("wary", trusts=theirs)))
    assert "pass --tls-server-name" in refusal(named, *flags(operator))
    assert status(named, *flags(operator), "--tls-server-name", "kv.internal")["ready"]
    assert "does not use TLS" in refusal(agents(), *flags(operator))

    for name in "cert", "key", "ca":
        monkeypatch.setenv(f"KVFERRY_TLS_{name.upper()}", str(getattr(operator, name)))
    assert status(agent)["ready"]
    assert status(agents(), "--insecure")["ready"]


def test_a_wrong_address_gets_its_cause(agents):
    agent = agents(http="127.0.0.1:0")
    assert "an HTTP port" in error_of("status", agent.http_address, status=1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        assert "Connection refused" in error_of("status", address, status=1)
        port.listen()
        assert "does not answer" in error_of("status", address, "--timeout", 0.2, status=1)
    assert "no port" in error_of("status", "127.0.0.1:seven")
    assert "--timeout" in error_of("status", agent.address, "--timeout", "nan")


def test_a_sidecar_tells_of_its_engines_pools():
    with (
        contextlib.closing(Sidecar(http="127.0.0.1:0")) as sidecar,
        kvferry.Agent(sidecar=sidecar.socket) as agent,
    ):
        source = Source(agent, [Spec()], shared=True)
        Destination(agent, [Spec()], shared=True).pull(source.offer(40), keep=True)
        told = status(agent)
        assert pick(told["pools"][0], "model", "mappable", "pages_held") == (MODEL, True, 3)
        scraped = series(get(told["http_address"], "/metrics").body)
        assert scraped["pulls_total", "succeeded"] == 1
        assert scraped["served_bytes_total", "shm"] == 40 * 256
