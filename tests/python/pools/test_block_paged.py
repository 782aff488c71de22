"""Hurray's block-paged layout as a pool and as a file. pyhurray is the other writer."""

import hurray as reference
import numpy as np
import pytest

import kvferry
from kvferry import hurray
from support.ranks import error_of

PAGES = np.arange(2 * 2 * 5 * 16 * 4 * 8, dtype=np.float32).reshape(2, 2, 5, 16, 4, 8)
ROLES = ("key", "value")


@pytest.fixture
def agent():
    with kvferry.Agent() as agent:
        yield agent


def write(path, tables=([3, 0, 4],), tokens=40, numbered=True):
    starts = np.cumsum([0, *map(len, tables)], dtype=np.uint32)
    buffers = [np.concatenate(tables).astype(np.uint32).tobytes(), starts.tobytes()]
    tensors = {
        f"t{layer}{role}": reference.Tensor(
            PAGES[part, layer].tobytes(),
            reference.float32,
            [tokens, 4, 8],
            layout=reference.BlockPagedLayout(
                16, 5, 0, len(tables), role, layer if numbered else None
            ),
            aux_buffers=buffers,
        )
        for part, role in enumerate(ROLES)
        for layer in (1, 0)
    }
    reference.save(str(path), tensors)
    return path


def destination(agent):
    got = np.zeros((2, 2, 1, 4, 64, 8), np.float32).swapaxes(3, 4)
    return got[:, :, 0], agent.register("m@1", dict(zip(ROLES, map(list, got), strict=True)))


def tokens_of(table, count):
    return PAGES[:, :, table].reshape(2, 2, -1, 4, 8)[:, :, :count]


def test_another_writers_tensors_are_a_pool(agent, tmp_path):
    tensors = hurray.load(write(tmp_path / "a"))
    paging = tensors["t1value"].paging
    assert paging == hurray.Paging(16, 5, "value", 1, [[3, 0, 4]])
    parts = {role: [tensors[f"t{layer}{role}"] for layer in (0, 1)] for role in ROLES}
    got, pool = destination(agent)
    pool.pull(agent.register("m@1", parts).offer(paging.block_tables[0], 40).ticket, [0]).wait()
    np.testing.assert_array_equal(got[:, :, :40], tokens_of([3, 0, 4], 40))

    backwards = {"key": parts["key"][::-1]}
    assert "says that it is layer 1" in error_of(agent.register, "m@1", backwards).message
    assert "holds values" in error_of(agent.register, "m@1", {"key": parts["value"]}).message


def test_one_that_is_made_here_shares_its_memory_and_opens_elsewhere(agent, tmp_path):
    memory = np.zeros((2, 5, 16, 4, 8), np.float32)[1]
    tensor = hurray.Tensor.block_paged(memory, [[2, 1], [4]], 30, role="key", layer=0)
    offer = agent.register("m@1", {"key": [PAGES[0, 0]]}).offer([0], 16)
    agent.register("m@1", {"key": [tensor]}).pull(offer.ticket, [2]).wait()
    np.testing.assert_array_equal(memory[2], PAGES[0, 0, 0])
    hurray.save(tmp_path / "a", {"keys": tensor})
    layout = reference.load(str(tmp_path / "a"))["keys"].layout
    assert (layout.page_size, layout.num_pages, layout.num_seqs) == (16, 5, 2)
    with pytest.raises(hurray.InvalidDescriptorError):
        hurray.Tensor.block_paged(memory, [[5]], 1)
    assert hurray.from_numpy(memory).paging is None


def test_load_asks_for_what_a_file_does_not_say(agent, tmp_path):
    got, pool = destination(agent)
    one, two = write(tmp_path / "one"), write(tmp_path / "two", ([1], [4, 2]), 30)
    for path, options, words in [
        (one, {}, "pass model"),
        (one, {"model": "m@2"}, "the model differs"),
        (one, {"model": "m@1", "tag": "prompt"}, "the tag differs"),
        (two, {"model": "m@1"}, "pass sequence and tokens"),
        (two, {"model": "m@1", "sequence": 2, "tokens": 1}, "sequence is 2"),
        (two, {"model": "m@1", "sequence": 0, "tokens": 17}, "token 16"),
        (write(tmp_path / "three", numbered=False), {"model": "m@1"}, "name it PART.LAYER"),
    ]:
        assert words in error_of(pool.load, path, [0], **options).message
    assert not got.any()

    assert pool.load(one, [0], model="m@1").tokens == 40
    np.testing.assert_array_equal(got[:, :, :40], tokens_of([3, 0, 4], 40))
    pool.load(two, [0], model="m@1", sequence=1, tokens=20)
    np.testing.assert_array_equal(got[:, :, :20], tokens_of([4, 2], 20))
