"""Mutual TLS, and where an agent listens and dials."""

import shutil

import pytest

import kvferry
from support import oracle
from support.memory import Spec
from support.ranks import MODEL, error_of
from support.tls import Authority
from support.workers import DEADLINE, eventually


@pytest.fixture
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other"))


def assert_turned_away(cluster, source, tls):
    offered = source.offer()
    agent = cluster.agent(tls=tls)
    error = cluster.destination(agent=agent).failure(offered, timeout=0.5)
    assert error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNAUTHENTICATED"), error
    assert source.agent.address in error.message
    assert not offered.offer.done()
    agent.close()


@pytest.mark.paths
def test_pages_move_under_mutual_tls(cluster, authority):
    source = cluster.source(agent=cluster.prefill_agent(tls=authority.tls("prefill")))
    destination = cluster.destination(agent=cluster.agent(tls=authority.tls("decode")))
    assert destination.pull(source.offer()).transport == cluster.transport


def test_both_sides_must_prove_who_they_are(cluster, authority, other_authority):
    source = cluster.source(agent=cluster.prefill_agent(tls=authority.tls("prefill")))
    assert_turned_away(cluster, source, None)
    assert_turned_away(cluster, source, other_authority.tls("unknown", trusts=authority))
    assert_turned_away(cluster, source, authority.tls("wary", trusts=other_authority))
    assert_turned_away(cluster, cluster.source(), authority.tls("decode"))


def test_server_name_is_verified_in_place_of_the_address(cluster, authority):
    tls = authority.tls("prefill", "DNS:prefill.test")
    source = cluster.source(agent=cluster.prefill_agent(tls=tls))
    assert_turned_away(cluster, source, authority.tls("by-address"))
    assert_turned_away(cluster, source, authority.tls("other", server_name="other.test"))
    agent = cluster.agent(tls=authority.tls("by-name", server_name="prefill.test"))
    cluster.destination(agent=agent).pull(source.offer())


@pytest.mark.parametrize("side", ["prefill", "decode"])
def test_rotated_certificates_are_picked_up(cluster, authority, other_authority, side):
    def pair(prefill_tls, decode_tls):
        source = cluster.source(agent=cluster.prefill_agent(tls=prefill_tls))
        return source, cluster.destination(agent=cluster.agent(tls=decode_tls))

    files = {name: authority.tls(name) for name in ("prefill", "decode")}
    source, destination = pair(files["prefill"], files["decode"])
    destination.pull(source.offer())

    fresh = {name: other_authority.tls(name) for name in ("prefill", "decode")}
    for field in "cert", "key", "ca":
        shutil.copy(getattr(fresh[side], field), getattr(files[side], field))
    new_source, new_destination = pair(fresh["prefill"], fresh["decode"])
    route = (source, new_destination) if side == "prefill" else (new_source, destination)

    def new_peer_is_served():
        try:
            return route[1].pull(route[0].offer(), timeout=1)
        except kvferry.Error:
            return False

    eventually(new_peer_is_served)
    destination.pull(source.offer(seed=1))


def test_unusable_certificate_files_are_named(authority, tmp_path):
    good, other = authority.tls("good"), authority.tls("other")
    (tmp_path / "text").write_text("not a certificate")
    for field, path in [
        ("cert", tmp_path / "absent"),
        ("cert", tmp_path / "text"),
        ("ca", tmp_path / "text"),
        ("key", other.key),
    ]:
        error = error_of(kvferry.Agent, tls=kvferry.Tls(**vars(good) | {field: path}))
        assert error.code == "INVALID_ARGUMENT"
        assert str(path) in error.message


@pytest.mark.paths("grpc")
def test_the_grpc_transport_encrypts_the_pages(cluster, authority):
    one_token = oracle.bits(Spec().values("key", 0, 40, 0))[0].tobytes()
    for tls in None, authority.tls("both"):
        agent, relay = cluster.relayed_agent(tls=tls)
        relay.recording = bytearray()
        destination = cluster.destination(agent=cluster.agent(tls=tls))
        report = destination.pull(cluster.source(agent=agent).offer())
        assert len(relay.recording) > report.bytes
        assert (one_token in relay.recording) == (tls is None)


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_needs_tls_or_consent(listen):
    message = error_of(kvferry.Agent, listen=listen, advertise="127.0.0.1").message
    assert "tls" in message.lower()
    assert "insecure" in message


def test_loopback_is_the_default(cluster):
    agent = cluster.agent()
    assert agent.listen_address == agent.address
    assert agent.address.startswith("127.0.0.1:")


@pytest.mark.parametrize("allowed", [[], ["127.0.0.2"], ["127.1.0.0/16", "*.prefill.test"]])
def test_an_agent_never_dials_outside_allow_peers(cluster, allowed):
    prefill, relay = cluster.relayed_agent()
    offered = cluster.source(agent=prefill, shared=True).offer()
    agent = cluster.agent(allow_peers=allowed)
    pool = cluster.destination(agent=agent).pool
    for call in (
        lambda ticket: pool.pull(ticket, pages=[0, 1, 2]).wait(DEADLINE),
        lambda ticket: agent.borrow(ticket, model=MODEL),
        pool.release,
        agent.release,
        agent.renew,
    ):
        error = error_of(call, offered.ticket)
        assert error.code == "PERMISSION_DENIED"
        assert "allow_peers" in error.message
    agent.close()
    assert relay.connections == 0


@pytest.mark.parametrize(
    ("advertise", "allowed"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "127.0.0.0/8"), ("localhost", "LocalHost")],
)
def test_allowed_peers_are_dialled(cluster, advertise, allowed):
    source = cluster.source(agent=cluster.prefill_agent(advertise=advertise))
    cluster.destination(agent=cluster.agent(allow_peers=[allowed])).pull(source.offer())


def test_errors_and_logs_do_not_give_tickets_away(cluster):
    source = cluster.source()
    destination = cluster.destination(agent=cluster.agent(source.worker))
    offered = source.offer()
    offered.offer.revoke()
    told = destination.failure(offered).message + source.worker.log()
    assert offered.ticket not in told
    assert source.pool.issuer not in told
