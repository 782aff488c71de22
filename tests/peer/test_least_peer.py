"""The least peer and kvferry move caches to each other."""

import least_wire as wire
import numpy as np
import pytest
from least_cases import MODEL, SENTINEL, Paged, cache
from least_pool import Pool
from least_puller import pull
from least_source import Source

import kvferry

pytestmark = pytest.mark.timeout(60)
both_forms = pytest.mark.parametrize("form", ["strided", "block-paged"])


def kvferry_ranks(closing, values, order, page_size, dtype=None, scales=None, model=MODEL):
    """Two TP ranks with empty memory. Yields the pool, the memory and the values of each."""
    total = values.shape[3]
    for rank, own in enumerate(np.split(values, 2, axis=3)):
        memory, first = Paged(own, page_size, order, dtype), rank * total // 2
        shard = kvferry.Shard(layers=range(values.shape[1]), first_head=first, total_heads=total)
        options = {}
        if scales is not None:
            key, value = np.split(scales, 2, axis=2)[rank].tolist()
            options["scales"] = {"key": key, "value": value}
        pool = closing(kvferry.Agent()).register(
            model=model, parts=memory.parts, shard=shard, rank=rank, ranks=2, **options
        )
        yield pool, memory, own


def kvferry_offers(closing, values, order="phsd", scales=None, **options):
    return [
        pool.offer(pages=memory.write(own).pages, tokens=values.shape[2], **options)
        for pool, memory, own in kvferry_ranks(closing, values, order, 16, scales=scales)
    ]


def peer_pulls(offers, memory, form="strided", model=MODEL, **options):
    tickets = [offer.ticket for offer in offers]
    return pull(Pool(model, memory.parts, form), tickets, memory.pages, **options)


def peer_offer(closing, values, form="strided", chunk_bytes=1000, **options):
    memory = Paged(values, 5).write(values)
    source = closing(Source(Pool(MODEL, memory.parts, form), chunk_bytes=chunk_bytes))
    return source.offer(memory.pages, values.shape[2], **options)


def kvferry_pulls(closing, tickets, values, order="phsd", dtype=None, **options):
    """Both ranks pull and are checked. Returns their memories."""
    begin = max(options.get("first_token", 0), options.get("skip_tokens", 0))
    memories = []
    for pool, memory, own in kvferry_ranks(closing, values, order, 8, dtype):
        report = pool.pull(tickets, pages=memory.pages, **options).wait()
        memory.assert_holds(own, begin)
        assert (report.transport, report.tokens) == ("grpc", values.shape[2])
        memories.append(memory)
    return memories


def assert_released(offers):
    assert [offer.wait(10) for offer in offers] == ["released"] * len(offers)


@both_forms
@pytest.mark.parametrize("verify", [False, True])
def test_peer_pulls_from_two_ranks(closing, form, verify):
    values = cache(43)
    offers, memory = kvferry_offers(closing, values, tag="prompt"), Paged(values, 5)
    peer_pulls(offers, memory, form, tag=b"prompt", verify=verify)
    memory.assert_holds(values)
    assert_released(offers)
    assert all(offer.delivered() for offer in offers)


@pytest.mark.parametrize("order", ["phds", "phdsx", "dhsp"])
def test_peer_pulls_a_transposed_or_split_dim(closing, order):
    values = cache(43)
    memory = Paged(values, 5)
    peer_pulls(kvferry_offers(closing, values, order), memory)
    memory.assert_holds(values)


def test_peer_applies_int8_scales(closing):
    stored = cache(43, dtype="int8")
    scales = np.arange(1, 17, dtype="float32").reshape(2, 2, 4) / 8
    memory = Paged(stored, 5, dtype="float32")
    peer_pulls(kvferry_offers(closing, stored, scales=scales), memory)
    memory.assert_holds(stored * scales[:, :, None, :, None])


@pytest.mark.parametrize("begin", [19, 27], ids=["window", "window and skip"])
def test_peer_pulls_a_window(closing, begin):
    values = cache(43)
    memory = Paged(values, 5)
    peer_pulls(kvferry_offers(closing, values, first_token=19), memory, begin=begin)
    memory.assert_holds(values, begin)


def test_two_peer_ranks_pull_and_the_last_ends_the_offers(closing):
    values = cache(43)
    offers = kvferry_offers(closing, values)
    for rank, heads in enumerate([slice(0, 1), slice(1, 4)]):
        assert not any(offer.done() for offer in offers)
        own = values[:, :, :, heads]
        memory = Paged(own, 5)
        pool = Pool(MODEL, memory.parts, first_head=heads.start, total_heads=4)
        pull(pool, [offer.ticket for offer in offers], memory.pages, rank=rank, ranks=2)
        memory.assert_holds(own)
    assert_released(offers)


def test_peer_pulls_more_than_a_window_of_chunks(closing):
    values = cache(1100, heads=2, dim=2048)
    memory = Paged(values, 5)
    sources = peer_pulls(kvferry_offers(closing, values), memory)
    memory.assert_holds(values)
    assert all(source.chunks > source.window for source in sources), [
        (s.chunks, s.window) for s in sources
    ]


@pytest.mark.parametrize("order", ["phsd", "phdsx"])
def test_peer_pulls_heads_of_several_pieces(closing, order):
    values = cache(7, heads=2, dim=wire.PIECE_BYTES + 100, layers=1)
    memory = Paged(values, 5)
    peer_pulls(kvferry_offers(closing, values, order), memory, verify=True)
    memory.assert_holds(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tag": b"other"}, "tags differ"), ({"model": "m@2"}, "models differ")],
)
def test_peer_refuses_and_still_releases(closing, options, message):
    values = cache(43)
    offers, memory = kvferry_offers(closing, values), Paged(values, 5)
    with pytest.raises(wire.Refusal, match=message):
        peer_pulls(offers, memory, **options)
    memory.assert_untouched()
    assert_released(offers)
    assert not any(offer.delivered() for offer in offers)


def test_a_puller_that_does_not_set_plain_meets_another_order(closing):
    values = cache(43)
    offers, memory = kvferry_offers(closing, values), Paged(values, 5)
    pool = Pool(MODEL, memory.parts)
    pool.message.plain = False
    with pytest.raises(wire.Refusal, match="plan_digest"):
        pull(pool, [offer.ticket for offer in offers], memory.pages)
    memory.assert_untouched()


@both_forms
@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": "float32"}, {"verify": True}, {"order": "phdsx"}, {"order": "phds"}],
    ids=["as is", "cast", "verify", "split", "transposed"],
)
def test_two_ranks_pull_from_the_peer(closing, form, options):
    values = cache(43)
    offer = peer_offer(closing, values, form, tag=b"prompt")
    kvferry_pulls(closing, [offer.ticket], values, tag="prompt", **options)
    assert offer.released.wait(10)
    assert offer.released_by == {0, 1}


def test_kvferry_pulls_from_two_peer_ranks(closing):
    values, tickets = cache(43), []
    for heads in slice(0, 3), slice(3, 4):
        own = values[:, :, :, heads]
        memory = Paged(own, 5).write(own)
        pool = Pool(MODEL, memory.parts, first_head=heads.start, total_heads=4)
        tickets.append(closing(Source(pool, ranks=2)).offer(memory.pages, 43).ticket)
    kvferry_pulls(closing, tickets, values)


def test_kvferry_pulls_a_window(closing):
    values = cache(43)
    offer = peer_offer(closing, values, first_token=19)
    kvferry_pulls(closing, [offer.ticket], values, first_token=19)


def test_kvferry_keeps_the_tokens_that_it_skips(closing):
    values = cache(43)
    offer = peer_offer(closing, values)
    for memory in kvferry_pulls(closing, [offer.ticket], values, skip_tokens=27):
        assert (memory.array[memory.slots(0, 27)] == SENTINEL).all()


@pytest.mark.parametrize("window", [1, 4])
def test_kvferry_pulls_more_than_a_window_of_chunks(closing, window):
    values = cache(1000, dim=128)
    memory = Paged(values, 5).write(values)
    source = closing(Source(Pool(MODEL, memory.parts), window=window))
    assert values.nbytes / 2 > window * wire.CHUNK_BYTES
    kvferry_pulls(closing, [source.offer(memory.pages, 1000).ticket], values)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_kvferry_pulls_heads_of_several_pieces(closing, dtype):
    values = cache(7, heads=2, dim=wire.PIECE_BYTES + 100, layers=1)
    offer = peer_offer(closing, values, chunk_bytes=5 * wire.PIECE_BYTES)
    kvferry_pulls(closing, [offer.ticket], values, dtype=dtype)


@pytest.mark.parametrize(
    ("model", "tag", "message"), [(MODEL, "other", "tag"), ("m@2", "", "model")]
)
def test_kvferry_refuses_and_still_releases(closing, model, tag, message):
    values = cache(43)
    offer = peer_offer(closing, values)
    for pool, memory, _ in kvferry_ranks(closing, values, "phsd", 8, model=model):
        with pytest.raises(kvferry.Error, match=message) as caught:
            pool.pull([offer.ticket], pages=memory.pages, tag=tag).wait()
        assert caught.value.code == "FAILED_PRECONDITION"
        memory.assert_untouched()
    assert offer.released.wait(10)


def test_kvferry_refuses_a_source_that_does_not_set_plain(closing):
    values = cache(43)
    source = closing(Source(Pool(MODEL, Paged(values, 5).parts)))
    source.pool.message.plain = False
    ticket = source.offer(Paged(values, 5).pages, 43).ticket
    pool, memory, _ = next(kvferry_ranks(closing, values, "phsd", 8))
    with pytest.raises(kvferry.Error, match=r"Pool\.plain"):
        pool.pull([ticket], pages=memory.pages).wait()
    memory.assert_untouched()
