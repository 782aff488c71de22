"""Offers a Transformers `Cache`, and gets one back from tickets, each in one call.

    ferry = Ferry(agent, model, name="llama@abc")
    offer = ferry.offer(cache)                       # Prefill.
    cache = ferry.pull(offer.tickets, offer.tokens)  # Decode.

Unlike `kvferry` itself, this needs PyTorch and Transformers.
"""

try:
    from kvferry.transformers._ferry import CacheOffer, Ferry
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("torch", "transformers"):
        raise
    raise ModuleNotFoundError(
        "kvferry.transformers needs PyTorch and Transformers: pip install 'kvferry[transformers]'",
        name=error.name,
    ) from error

__all__ = ["CacheOffer", "Ferry"]
