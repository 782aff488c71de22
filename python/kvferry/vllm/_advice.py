"""kvferry's errors, with advice that an operator of vLLM can follow in place of a programmer's."""

import re

import kvferry
from kvferry.vllm._identity import differences

_MODELS = re.compile(r'the model differs: the source has "(.*)" and the destination "(.*)"')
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
    "opens this agent to the network": "set KVFERRY_TLS_CERT, KVFERRY_TLS_KEY and KVFERRY_TLS_CA, "
    "or KVFERRY_INSECURE=true on a network that you trust",
    "listens only on": "set KVFERRY_LISTEN, as in 0.0.0.0:7400-7407",
}


def explain(error: kvferry.Error) -> str:
    """The error's code and cause, and what to change."""
    if models := _MODELS.search(error.message):
        # A pool's model string ends with the family of its layers.
        flags = differences(*(text.rpartition(" ")[0] for text in models.groups()))
        return f"{error}; the servers differ in {'; and in '.join(flags) or 'their layers'}"
    cause = str(error).rpartition("; ")[0] or str(error)
    for part, advice in _ADVICE.items():
        if part in cause:
            return f"{cause}; {advice}"
    if error.code == "UNAVAILABLE" and "127.0.0.1" in cause:
        return f"{error}; if prefill is on another host, set KVFERRY_LISTEN there"
    return str(error)
