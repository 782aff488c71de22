"""An agent's HTTP port and metrics, as Prometheus reads them."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

from support.workers import DEADLINE


def get(address, path, method="GET"):
    """The response, with its text as `body`."""
    connection = http.client.HTTPConnection(address, timeout=DEADLINE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        response.body = response.read().decode()
        return response
    finally:
        connection.close()


def series(text):
    """Values by name, without its prefix, and then the labels' values in their names' order."""
    return {
        (sample.name.removeprefix("kvferry_"), *dict(sorted(sample.labels.items())).values()): (
            sample.value
        )
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def counted(agent, name):
    """The series of one metric that are not zero, by their labels' values."""
    return {
        "/".join(labels): value
        for (found, *labels), value in series(agent.metrics()).items()
        if found == name and value
    }


def value(agent, name):
    return series(agent.metrics())[name,]
