"""kvferry's errors, with advice that an operator can follow in place of a programmer's."""

import re
from collections.abc import Mapping

import kvferry
from kvferry._engines.identity import differences

_MODELS = re.compile(r'the model differs: the source has "(.*)" and the destination "(.*)"')
_NETWORK = {
    "opens this agent to the network": "set KVFERRY_TLS_CERT, KVFERRY_TLS_KEY and KVFERRY_TLS_CA, "
    "or KVFERRY_INSECURE=true on a network that you trust",
    "listens only on": "set KVFERRY_LISTEN, as in 0.0.0.0:7400-7407",
}


def explain(error: kvferry.Error, advice: Mapping[str, str], flags: Mapping[str, str]) -> str:
    """The error's code and cause, and what to change.

    `advice` goes by a part of the cause, and `flags` by the field of the model string.
    """
    if models := _MODELS.search(error.message):
        # A pool's model string ends with the family of its layers.
        first, second = (text.rpartition(" ")[0] for text in models.groups())
        named = differences(first, second, flags)
        return f"{error}; the servers differ in {'; and in '.join(named) or 'their layers'}"
    cause = str(error).rpartition("; ")[0] or str(error)
    for part, words in {**advice, **_NETWORK}.items():
        if part in cause:
            return f"{cause}; {words}"
    if error.code == "UNAVAILABLE" and "127.0.0.1" in cause:
        return f"{error}; if prefill is on another host, set KVFERRY_LISTEN there"
    return str(error)
