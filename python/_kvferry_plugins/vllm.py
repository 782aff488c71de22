"""The entry point in `vllm.general_plugins`."""

import contextlib
import sys

NAME = "KvferryConnector"


def register() -> None:
    """Makes the connector known by its name. It may be called any number of times."""
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    with contextlib.suppress(ValueError):  # It is already registered.
        KVConnectorFactory.register_connector(NAME, "kvferry.vllm", NAME)
    # Dynamo's worker has a table of the connectors that it serves. It has imported that by now.
    if dynamo := sys.modules.get("dynamo.vllm.kv_connector_protocols"):
        protocols = getattr(dynamo, "KV_CONNECTOR_PROTOCOLS", {})
        if "NixlConnector" in protocols:
            protocols.setdefault(NAME, protocols["NixlConnector"])
