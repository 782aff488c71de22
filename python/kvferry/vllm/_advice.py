"""What an operator of vLLM can do about each of kvferry's errors."""

import kvferry
from kvferry._engines import advice
from kvferry.vllm._identity import FLAGS

_EXTRA = "in kv_connector_extra_config"

# By a part of the cause.
_ADVICE = {
    "the tag differs": "send both servers the same prompt, media, adapter and cache_salt, and "
    "give both the same adapter files and --mm-* flags",
    "which is lossy": f'give both servers the same --kv-cache-dtype and --dtype, or set "lossy": '
    f"true {_EXTRA} on decode",
    "the type differs": "give both servers the same --kv-cache-dtype",
    "no cast rescales": "give both servers the same --kv-cache-dtype",
    "total_heads differs": "give both servers the same --tensor-parallel-size",
    "dim differs": "give both servers the same --speculative-config and --kv-cache-dtype",
    "records of ": "this cache moves only between like servers, so give both the same version of "
    "vLLM, --attention-backend, --kv-cache-dtype, --block-size, layout, TP and context parallelism",
    "the parts differ": "give both servers the same --kv-cache-dtype and --tensor-parallel-size, "
    "and the same version of vLLM",
    " covers head ": "give both servers the same --speculative-config",
    " covers token": "pass --disable-hybrid-kv-cache-manager to both servers or to neither",
    "already released": "each response of prefill serves one request to decode, so have the "
    "router ask prefill again",
    "lease expired": f"raise kv_lease_duration {_EXTRA} on prefill, or have the router ask decode "
    "sooner",
}


def explain(error: kvferry.Error) -> str:
    return advice.explain(error, _ADVICE, FLAGS)
