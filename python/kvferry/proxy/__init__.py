"""An OpenAI-style proxy that sends each request to a prefill server, then to a decode server.

Run it with `python -m kvferry.proxy`, or serve `create_app` with aiohttp. It speaks to the
servers as vLLM's routers do, and never reads a page itself.
"""

try:
    from kvferry.proxy._app import create_app
except ModuleNotFoundError as error:
    if error.name not in ("aiohttp", "msgspec", "prometheus_client"):
        raise
    raise ModuleNotFoundError(
        f"kvferry.proxy needs {error.name}: pip install 'kvferry[proxy]'", name=error.name
    ) from error

__all__ = ["create_app"]
