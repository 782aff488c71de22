"""An OpenAI-style proxy that sends each request to a prefill server, then to a decode server.

Run it with `python -m kvferry.proxy`, or serve `create_app` with aiohttp. It speaks to the
servers as vLLM's routers do, and never reads a ticket or a page itself.
"""

try:
    from kvferry.proxy._app import create_app
except ModuleNotFoundError as error:
    if error.name != "aiohttp":
        raise
    raise ModuleNotFoundError(
        "kvferry.proxy needs aiohttp: pip install 'kvferry[proxy]'", name=error.name
    ) from error

__all__ = ["create_app"]
