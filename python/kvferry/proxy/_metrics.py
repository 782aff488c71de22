"""The proxy's /metrics. No label holds a client's text or a server's address."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from kvferry.proxy._servers import Side

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "kvferry_proxy_requests",
            "Requests that have ended.",
            ["route", "status"],
            registry=registry,
        )
        self.retries = Counter(
            "kvferry_proxy_retries",
            "Requests sent to a second server.",
            ["role"],
            registry=registry,
        )
        self.releases = Counter(
            "kvferry_proxy_releases", "Hand-offs that the proxy released itself.", registry=registry
        )
        self.first_output = Histogram(
            "kvferry_proxy_first_output_seconds",
            "From a request to the first output of its answer.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.held_bytes = Gauge(
            "kvferry_proxy_held_bytes", "Of the requests' bodies in memory.", registry=registry
        )
        self._active = Gauge(
            "kvferry_proxy_active_requests", "Requests at the servers.", ["role"], registry=registry
        )
        self._servers = Gauge(
            "kvferry_proxy_servers", "Servers by their state.", ["role", "state"], registry=registry
        )

    def text(self, sides: Iterable[Side]) -> bytes:
        for side in sides:
            self._active.labels(side.role).set(side.active)
            states = [server.state for server in side.servers]
            for state in ("healthy", "shed", "down"):
                self._servers.labels(side.role, state).set(states.count(state))
        return generate_latest(self._registry)
