"""The connector's figures, for vLLM's log and its Prometheus endpoint. Each rank counts."""

from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

from kvferry._engines import metrics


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
        self._own = metrics.Metrics(
            "vllm", self._labelnames, self._counter_cls, self._histogram_cls
        )
        for labels in self.per_engine_labelvalues.values():
            self._own.start(labels)

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        labels = self.per_engine_labelvalues[engine_idx]
        for name, metric in (("loads", self._own.loads), ("offers", self._own.offers)):
            for outcome in transfer_stats_data.get(name, ()):
                metric.labels(*labels, outcome).inc()
        self._own.bytes.labels(*labels).inc(sum(transfer_stats_data.get("bytes", ())))
        for seconds in transfer_stats_data.get("seconds", ()):
            self._own.seconds.labels(*labels).observe(seconds)
