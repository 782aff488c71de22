"""The sample engine's verdict is what the other tests rest on, so it must be able to fail."""

import pytest

import kvferry
from deploy import sample_engine


@pytest.fixture
def pair():
    with kvferry.Agent() as source, kvferry.Agent() as destination:
        yield sample_engine.Prefill(source), sample_engine.Decode(destination)


def test_one_wrong_value_is_found(pair):
    prefill, decode = pair
    decode.answer(prefill.answer({}))
    assert decode.healthy
    prefill.cache.fill(0)
    offered = prefill.answer({})
    page = prefill.cache[0, 0].any(axis=(1, 2, 3)).argmax()
    prefill.cache[1, 3, page, 15, 3, 63] = 2
    with pytest.raises(sample_engine.WrongValues, match=r"^1 of"):
        decode.answer(offered)
    assert not decode.healthy


def test_offered_pages_are_not_reused_until_they_are_free(pair):
    prefill, decode = pair
    offers = [prefill.answer({}) for _ in range(64)]
    with pytest.raises(sample_engine.Busy):
        prefill.answer({})
    for offered in offers:
        decode.answer(offered)
    decode.answer(prefill.answer({}))
