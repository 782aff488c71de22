"""Views of a recurrent layer's state, which is one slot in one page."""

from typing import Any

import vllm
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first

from kvferry._engines.views import SSM, Rank, View
from kvferry.vllm._views import Unsupported

_PACKAGE = "vllm.model_executor.layers.mamba."

Segment = tuple[str, int, int]  # A name, the whole model's heads, and the channels of one head.


def _conv_segments(layer: Any) -> list[Segment] | None:
    """The runs of a convolution's channels. Each is split over the ranks on its own."""
    kind = f"{type(layer).__module__.removeprefix(_PACKAGE)}.{type(layer).__name__}"
    if kind == "mamba_mixer2.MambaMixer2":
        groups = layer.norm.n_groups  # The layer's own count includes the copies.
        return [
            ("x", layer.num_heads, layer.head_dim),
            ("b", groups, layer.ssm_state_size),
            ("c", groups, layer.ssm_state_size),
        ]
    if kind == "gdn.qwen_gdn_linear_attn.QwenGatedDeltaNetAttention":
        return [
            ("q", layer.num_k_heads, layer.head_k_dim),
            ("k", layer.num_k_heads, layer.head_k_dim),
            ("v", layer.num_v_heads, layer.head_v_dim),
        ]
    return None


def _whole_states(states: tuple[Any, ...], spec: Any, rank: Rank) -> dict[str, View]:
    """Each rank's state as one head, which moves only between engines that are alike."""
    share = (0, 1) if spec.tp_replicated else rank.share(1)
    order = "DS" if is_conv_state_dim_first() else "SD"
    return {
        f"state {index} {tuple(state.shape[1:])} {order} of vLLM {vllm.__version__}": View(
            state.view(state.shape[0], 1, 1, -1), *share
        )
        for index, state in enumerate(states)
    }


def recurrent_views(name: str, layer: Any, spec: Any, rank: Rank) -> dict[str, View]:
    states = tuple(layer.kv_cache)  # The layer's own views of its pages.
    if [tuple(state.shape[1:]) for state in states] != [tuple(shape) for shape in spec.shapes]:
        raise Unsupported(f"the state of {name}, which does not have the shapes {spec.shapes}")
    segments = _conv_segments(layer)
    if segments is None or len(states) != 2 or spec.tp_replicated:
        return _whole_states(states, spec, rank)

    conv, ssm = states
    if is_conv_state_dim_first():
        conv = conv.transpose(1, 2)
    counts = [max(1, total // rank.size) for _, total, _ in segments]
    widths = [heads * width for heads, (_, _, width) in zip(counts, segments, strict=True)]
    if sum(widths) != conv.shape[2]:
        raise Unsupported(f"the convolution of {name}, whose channels are not {widths}")
    views = {SSM: View(ssm.flatten(2).unsqueeze(1), *rank.share(ssm.shape[1]))}
    for (part, total, _), heads, run in zip(segments, counts, conv.split(widths, 2), strict=True):
        # From [page, step, channel] to [page, 1, head, step, channel of the head].
        array = run.unflatten(2, (heads, -1)).transpose(1, 2).unsqueeze(1)
        views[f"conv_{part}"] = View(array, *rank.share(heads, total))
    return views
