"""The stand-in for the forward pass. It shares no code with the connector.

It writes a known value for each token, layer and head, and checks every value that attention
would read. Which heads a rank holds is learned from the model's weight loaders, and where a key
lies from the views that the backend hands to its kernel.
"""

import contextlib
import sys
import zlib
from dataclasses import dataclass
from unittest import mock

import numpy
import torch
from vllm.distributed import get_dcp_group
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache

from rig.models import VOCABULARY

_FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


class Sequence:
    """A request on one worker. Each token's digest covers all before it, as its cache would."""

    def __init__(self, tokens, adapter, tables):
        self.tables = [list(table) for table in tables]
        self.digests = [zlib.crc32(adapter.encode())]
        for token in tokens:
            self.append(token)

    def append(self, token):
        self.digests.append(zlib.crc32(str(token).encode(), self.digests[-1]))

    def sample(self):
        token = 1 + self.digests[-1] % (VOCABULARY - 1)
        self.append(token)
        return token

    def __len__(self):
        return len(self.digests) - 1

    def values(self, tokens, salt, ids):
        """Whole numbers from -8 to 7, which every type holds: one for each token and id."""
        digests = numpy.array(self.digests[1:], numpy.uint32)[tokens]
        mixed = (digests ^ numpy.uint32(zlib.crc32(salt.encode()))).reshape(-1, *[1] * ids.ndim)
        mixed = (mixed + ids.astype(numpy.uint32) * numpy.uint32(0x9E3779B1)) * numpy.uint32(
            0x85EBCA6B
        )
        mixed = (mixed ^ (mixed >> 15)) * numpy.uint32(0xC2B2AE35)
        return torch.from_numpy((mixed >> 28).astype(numpy.float32) - 8)


def _rows_on_this_rank(parameter, rows, *shard):
    """Loads a weight whose rows are numbered, and returns the parameter's first column."""
    parameter.data = parameter.data.float()
    numbered = torch.arange(rows).float().view(-1, *[1] * (parameter.dim() - 1))
    parameter.weight_loader(parameter, numbered.expand(rows, *parameter.shape[1:]), *shard)
    return parameter.data.reshape(len(parameter), -1)[:, 0].long().numpy()


def _ids(heads, width):
    return numpy.asarray(heads)[:, None] * 4096 + numpy.arange(width)


def _kernel_views(layer):
    """The key and the value `[page, slot, head, dim]`, as the backend's writer passes them on."""
    kernel = mock.Mock()
    module = sys.modules[type(layer.impl).__module__]
    with contextlib.ExitStack() as patches:
        for owner, name in (
            (module, "reshape_and_cache_flash"),
            (module, "triton_reshape_and_cache_flash"),
            (module, "triton_reshape_and_cache_flash_per_token_head_quant"),
            (torch.ops._C_cache_ops, "reshape_and_cache_flash"),
        ):
            patches.enter_context(mock.patch.object(owner, name, kernel, create=True))
        layer.impl.do_kv_cache_update(layer, None, None, layer.kv_cache, None)
    return kernel.call_args.args[2:]


@dataclass(frozen=True)
class Paging:
    """How one worker's slots follow from a request's block table, as in vLLM's BlockTables."""

    group: int
    block_size: int
    window: int | None
    chunk: int | None
    rank: int  # These three are for decode context parallelism.
    ranks: int
    interleave: int

    def attended(self, begin, end):
        """This rank's tokens among those that the tokens from `begin` to `end` attend to."""
        first = 0
        if self.window:
            first = max(0, begin - self.window + 1)
        elif self.chunk:
            first = begin // self.chunk * self.chunk
        tokens = numpy.arange(first, end)
        return tokens[tokens // self.interleave % self.ranks == self.rank]

    def slots(self, sequence, tokens):
        index, offset = numpy.divmod(tokens, self.block_size * self.ranks)
        offset = (
            offset // (self.interleave * self.ranks) * self.interleave + offset % self.interleave
        )
        blocks = numpy.array(sequence.tables[self.group])[index]
        assert blocks.all(), "a token lies in the null block"
        return torch.from_numpy(blocks * self.block_size + offset)


class Layer:
    """Has `parts`: by name, the stored values `[page, slot, head, dim]`, their ids and scale."""

    tokens_per_slot = 1  # A slot is written when the last of its tokens is computed.

    def run(self, sequence, begin, end, zeroed):
        """Computes the tokens from `begin` to `end`. Returns what was wrong."""
        tokens = self.paging.attended(begin, end)
        tokens = tokens[(tokens + 1) % self.tokens_per_slot == 0]
        if not len(tokens):
            return []
        slots = self.paging.slots(sequence, tokens) // self.tokens_per_slot
        old, wrong = int((tokens < begin).sum()), []
        for part, (stored, ids, scale) in self.parts.items():
            pages, offsets = slots // stored.shape[1], slots % stored.shape[1]
            wanted = sequence.values(tokens, self.name + part, ids)
            stored[pages[old:], offsets[old:]] = (wanted[old:] / scale).to(stored.dtype)
            if not torch.equal(stored[pages, offsets].float() * scale, wanted):
                wrong.append(f"{self.name} has a wrong {part} before token {begin}")
            # Kernels read whole pages, and mask by multiplying.
            if zeroed and stored[pages[[0, -1]]].float().isnan().any():
                wrong.append(f"{self.name} has NaN beside the {part} of token {begin}")
        return wrong


class Secret(Layer):
    """A cache of which the connector must assume nothing: a slot's bytes lie all over its page."""

    def __init__(self, name, cache, spec, paging, rank):
        self.name, self.paging, self.tokens_per_slot = name, paging, spec.tokens_per_state
        pages = cache.view(torch.int8)
        _, heads, slots, width = pages.shape
        if pages.stride(2) == width:
            stored = pages.flatten(2).unflatten(2, (width, slots)).permute(0, 3, 1, 2)
        else:
            stored = pages.transpose(1, 2)
        first = 0 if spec.max_tp_shards == 1 else rank * heads
        self.parts = {"record": (stored, _ids(range(first, first + heads), width), 1.0)}


class Ring(Secret):
    """One block for each request, in which token t has the slot t modulo the block's size."""

    def run(self, sequence, begin, end, zeroed):
        stored, ids, _ = self.parts["record"]
        ring, size = stored[sequence.tables[self.paging.group][0]], stored.shape[1]
        old, new = (numpy.arange(max(0, stop - size), stop) for stop in (begin, end))
        right = torch.equal(ring[old % size].float(), sequence.values(old, self.name, ids))
        ring[new % size] = sequence.values(new, self.name, ids).to(ring.dtype)
        return [] if right else [f"{self.name} has a wrong ring before token {begin}"]


class Indexer(Layer):
    """As vLLM's indexer_k_quant_and_cache writes it: a page's keys, and then their scales."""

    def __init__(self, name, layer, paging):
        self.name, self.paging = name, paging
        cache = layer.kv_cache.view(torch.int8)
        pages, slots, _ = cache.shape

        def run(offset, width):
            strides = cache.stride(0), width, 0, 1
            stored = cache.as_strided(
                (pages, slots, 1, width), strides, cache.storage_offset() + offset
            )
            return stored, _ids([0], width), 1.0

        self.parts = {"key": run(0, 128), "scale": run(slots * 128, 4)}


class Attention(Layer):
    def __init__(self, name, layer, owner, paging):
        self.name, self.paging, self.parts = name, paging, {}
        kind = _FP8.get(layer.kv_cache_dtype)

        def add(part, stored, heads, scale=1.0):
            stored = stored.view(kind) if kind else stored
            self.parts[part] = stored, _ids(heads, stored.shape[3]), scale if kind else 1.0

        if isinstance(layer, MLAAttention):
            packed = layer.kv_cache_dtype.endswith("_ds_mla")
            latent = layer.kv_cache.view(torch.int8) if packed else layer.kv_cache
            add("latent", latent.unsqueeze(2), [0], layer._k_scale)
            return
        self.heads = heads = kv_heads(layer, owner)
        key, value, *rest = _kernel_views(layer)
        add("key", key[..., : layer.head_size], heads, layer._k_scale.view(-1, 1))
        add("value", value[..., : layer.head_size], heads, layer._v_scale.view(-1, 1))
        if layer.kv_cache_dtype.endswith("per_token_head"):
            add("key scale", rest[0].unsqueeze(3), heads)
            add("value scale", rest[1].unsqueeze(3), heads)


def kv_heads(layer, owner):
    """The model's numbers of this rank's KV heads."""
    projection, size = owner.qkv_proj, layer.head_size
    rows = _rows_on_this_rank(projection.weight, projection.total_num_kv_heads * size, "k")
    return rows[projection.num_heads * size :: size][: layer.num_kv_heads] // size


class Recurrent:
    def __init__(self, name, layer, group, block_size, rank):
        self.name, self.group, self.block_size = name, group, block_size
        conv, *rest = layer.kv_cache
        conv = conv if is_conv_state_dim_first() else conv.transpose(1, 2)
        if rest:
            channels = _rows_on_this_rank(layer.conv1d.weight, layer.conv_dim)
        else:
            channels = rank * conv.shape[1] + numpy.arange(conv.shape[1])
        self.parts = {"conv": (conv, _ids(channels, conv.shape[2]))}
        for state in rest:
            heads = _rows_on_this_rank(layer.dt_bias, state.shape[1] * layer.tp_size)
            self.parts["ssm"] = state.flatten(2), _ids(heads, state[0, 0].numel())

    def run(self, sequence, begin, end, zeroed):
        table, size, wrong = sequence.tables[self.group], self.block_size, []
        for part, (stored, ids) in self.parts.items():

            def after(tokens, part=part, ids=ids):
                return sequence.values([tokens - 1], self.name + part, ids)[0]

            if begin and not torch.equal(stored[table[(begin - 1) // size]].float(), after(begin)):
                wrong.append(f"{self.name} has a wrong {part} state before token {begin}")
            for index in range(begin // size, (end - 1) // size + 1):
                if table[index]:
                    stored[table[index]] = after(min(end, (index + 1) * size))
        return wrong


def stand_ins(model, config, cache, tensors, rank):
    """One for each of this worker's layers."""
    parents = {child: module for module in model.modules() for child in module.children()}
    context = get_dcp_group()
    for index, group in enumerate(cache.kv_cache_groups):
        params = group.manager_config.params
        for name, spec in group.kv_cache_specs.items():
            layer = config.compilation_config.static_forward_context[name]
            paging = Paging(
                index,
                group.block_size,
                getattr(params, "sliding_window", None) or getattr(layer, "sliding_window", None),
                getattr(params, "attention_chunk_size", None),
                *((context.rank_in_group, context.world_size) if group.dcp_sharded else (0, 1)),
                config.parallel_config.cp_kv_cache_interleave_size,
            )
            if isinstance(layer, MambaBase):
                yield Recurrent(name, layer, index, group.block_size, rank)
            elif group.manager_cls.__name__ == "CircularBufferManager":
                yield Ring(name, tensors[name], spec, paging, rank)
            elif config.additional_config["secret"]:
                yield Secret(name, tensors[name], spec, paging, rank)
            elif isinstance(layer, DeepseekV32IndexerCache):
                yield Indexer(name, layer, paging)
            else:
                yield Attention(name, layer, parents[layer], paging)


def set_scales(model, seed):
    """Gives each layer, part and head its own power of two, as a checkpoint would."""
    for owner in model.modules():
        for layer in owner.children():
            if hasattr(layer, "_k_scale"):
                heads = [0] if isinstance(layer, MLAAttention) else kv_heads(layer, owner)
                for part in ("_k_scale", "_v_scale"):
                    keys = [f"{seed} {layer.layer_name} {part} {head}" for head in heads]
                    powers = [zlib.crc32(key.encode()) % 5 - 2.0 for key in keys]
                    setattr(layer, part, 2 ** torch.tensor(powers))
