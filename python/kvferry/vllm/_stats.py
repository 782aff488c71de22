"""The connector's figures, for vLLM's log and its Prometheus endpoint. Each rank counts."""

from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

LOAD_OUTCOMES = ("succeeded", "failed", "cancelled")
OFFER_OUTCOMES = ("released", "expired", "revoked", "failed")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Stats(KVConnectorStats):  # type: ignore[misc]
    """Lists of the outcomes of `loads` and `offers`, and of good loads' `seconds` and `bytes`."""

    data: dict[str, list[Any]]

    def record(self, **observations: object) -> None:
        for name, value in observations.items():
            self.data.setdefault(name, []).append(value)

    def reset(self) -> None:
        self.data = {}

    def is_empty(self) -> bool:
        return not self.data

    def aggregate(self, other: "Stats") -> "Stats":
        for name, values in other.data.items():
            self.data.setdefault(name, []).extend(values)
        return self

    def reduce(self) -> dict[str, int | float]:
        summary: dict[str, int | float] = {}
        for kind in ("loads", "offers"):
            for outcome, count in sorted(Counter(self.data.get(kind, ())).items()):
                summary[f"{kind} {outcome}"] = count
        if seconds := self.data.get("seconds"):
            summary["MB loaded"] = round(sum(self.data["bytes"]) / 1e6, 3)
            summary["mean load ms"] = round(1e3 * sum(seconds) / len(seconds), 3)
            summary["longest load ms"] = round(1e3 * max(seconds), 3)
        return summary


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)

        def counter(name: str, text: str, *labels: str) -> Any:
            names = [*self._labelnames, *labels]
            return self._counter_cls(f"vllm:kvferry_{name}", text, labelnames=names)

        self._loads = counter("loads", "Loads that ended, once for each rank.", "outcome")
        self._offers = counter("offers", "Offers that ended, once for each rank.", "outcome")
        self._bytes = counter("loaded_bytes", "Bytes that successful loads moved.")
        self._seconds = self._histogram_cls(
            "vllm:kvferry_load_seconds",
            "How long a rank's successful load took.",
            labelnames=self._labelnames,
            buckets=_SECONDS,
        )
        # So that the first failure shows as an increase.
        for labels in self.per_engine_labelvalues.values():
            for metric, outcomes in ((self._loads, LOAD_OUTCOMES), (self._offers, OFFER_OUTCOMES)):
                for outcome in outcomes:
                    metric.labels(*labels, outcome)

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        labels = self.per_engine_labelvalues[engine_idx]
        for name, metric in (("loads", self._loads), ("offers", self._offers)):
            for outcome in transfer_stats_data.get(name, ()):
                metric.labels(*labels, outcome).inc()
        self._bytes.labels(*labels).inc(sum(transfer_stats_data.get("bytes", ())))
        for seconds in transfer_stats_data.get("seconds", ()):
            self._seconds.labels(*labels).observe(seconds)
