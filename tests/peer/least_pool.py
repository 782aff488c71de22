"""A pool of NumPy arrays, and its description in Hurray."""

import dataclasses
import math

import hurray
import numpy as np
from kvferry.v1 import agent_pb2 as pb
from least_wire import require


@dataclasses.dataclass
class Plane:
    """What the plain order needs to know of one layer of one part."""

    heads: range
    total_heads: int
    dim: int
    dtype: str
    scales: list

    def among(self, heads):
        return range(max(self.heads.start, heads.start), min(self.heads.stop, heads.stop))


class Pool:
    """Parts by name, each with one [page, slot, head, dim] array for each layer from 0 on."""

    def __init__(self, model, parts, form="strided", first_head=0, total_heads=None):
        names = sorted(name.encode() for name in parts)
        self.message = pb.Pool(model=model.encode(), parts=names, plain=True)
        self.message.whole = total_heads is None
        self.arrays = {}
        for layer, arrays in enumerate(zip(*(parts[n.decode()] for n in names), strict=True)):
            for part, array in enumerate(arrays):
                if form == "strided":
                    tensor = strided(array, layer, first_head, total_heads or array.shape[2])
                else:
                    tensor = block_paged(array, layer)
                encoded = tensor.descriptor.encode()
                self.message.planes.add(part=part, region=len(self.arrays), descriptors=encoded)
                self.arrays[layer, names[part]] = array
        self.planes = read_planes(self.message)

    def index(self, key, pages, tokens, head):
        """Where these tokens of a head, by its number in the model, lie in a plane's array."""
        page, slot = np.divmod(np.arange(tokens.start, tokens.stop), self.arrays[key].shape[1])
        return np.asarray(pages)[page], slot, head - self.planes[key].heads.start


def strided(array, layer, first_head, total_heads):
    pages, page_size, _, dim = array.shape
    shard = hurray.Shard(
        [layer + 1, pages, page_size, total_heads, dim], [layer, 0, 0, first_head, 0]
    )
    dtype = hurray.Dtype.from_name(array.dtype.name)
    return hurray.Tensor(bytes(array.nbytes), dtype, [1, *array.shape], shard=shard)


def block_paged(array, layer):
    pages, page_size, heads, dim = array.shape
    layout = hurray.BlockPagedLayout(page_size, pages, paged_axis=0, num_seqs=0, layer_index=layer)
    dtype = hurray.Dtype.from_name(array.dtype.name)
    tables = [b"", bytes(4)]
    return hurray.Tensor(
        bytes(array.nbytes), dtype, [0, heads, dim], layout=layout, aux_buffers=tables
    )


def read_planes(pool):
    """The planes of a Pool message in order, by layer and part name."""
    require(not pool.token_block, "UNIMPLEMENTED", "Pool.token_block is not supported")
    planes = {}
    for plane in pool.planes:
        data = hurray.Descriptor.decode(plane.descriptors)
        if plane.scales:
            data = hurray.Descriptor.decode(plane.descriptors[data.encoded_len :])
        if isinstance(data.layout, hurray.BlockPagedLayout):
            layer, first = data.layout.layer_index, 0
            _, count, dim = data.shape
            total = count
        else:
            layer, _, _, first, *_ = data.shard.shard_offset
            count, dim, total = data.shape[3], math.prod(data.shape[4:]), data.shard.parent_shape[3]
        heads = range(first, first + count)
        key = layer, pool.parts[plane.part]
        planes[key] = Plane(heads, total, dim, data.dtype.name, list(plane.scales))
    return planes


def check_match(ours, theirs):
    """Refuses two Pool messages that are not of the same cache."""
    require(ours.model == theirs.model, "FAILED_PRECONDITION", "the models differ")
    a, b = read_planes(ours), read_planes(theirs)
    if {layer for layer, _ in a} & {layer for layer, _ in b}:
        require(ours.parts == theirs.parts, "FAILED_PRECONDITION", "the parts differ")
    for key in a.keys() & b.keys():
        same = (a[key].dim, a[key].total_heads) == (b[key].dim, b[key].total_heads)
        require(same, "FAILED_PRECONDITION", f"the heads or dim of {key} differ")
