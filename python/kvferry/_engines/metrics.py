"""The metrics that kvferry adds to an engine's own. Each rank counts once."""

from collections.abc import Sequence
from typing import Any

LOAD_OUTCOMES = ("succeeded", "failed", "cancelled")
OFFER_OUTCOMES = ("released", "expired", "revoked", "failed")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """Takes prometheus_client's Counter and Histogram, or classes like them."""

    def __init__(self, engine: str, labels: Sequence[str], counter: Any, histogram: Any) -> None:
        def counted(name: str, text: str, *more: str) -> Any:
            return counter(f"{engine}:kvferry_{name}", text, labelnames=[*labels, *more])

        self.loads = counted("loads", "Loads that ended, once for each rank.", "outcome")
        self.offers = counted("offers", "Offers that ended, once for each rank.", "outcome")
        self.bytes = counted("loaded_bytes", "Bytes that successful loads moved.")
        self.seconds = histogram(
            f"{engine}:kvferry_load_seconds",
            "How long a rank's successful load took.",
            labelnames=labels,
            buckets=_SECONDS,
        )

    def start(self, labels: Sequence[object]) -> None:
        """Shows each outcome as zero, so that the first failure is an increase."""
        for metric, outcomes in ((self.loads, LOAD_OUTCOMES), (self.offers, OFFER_OUTCOMES)):
            for outcome in outcomes:
                metric.labels(*labels, outcome)
