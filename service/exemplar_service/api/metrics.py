"""The store's counters in Prometheus's format."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, product

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from exemplar_jobs.redis_store.records import InternalKind, QueueName, ServiceMetrics
from exemplar_jobs.schemas import JobKind, JobStatus

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_KINDS = (*JobKind, *InternalKind)
_OUTCOMES = (JobStatus.SUCCEEDED, JobStatus.FAILED, JobStatus.CANCELLED)


class _MetricsCollector(Collector):
    def __init__(self, metrics: ServiceMetrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        metrics = self._metrics
        yield _build_queue_gauge("queue_depth", "Jobs that wait for a worker.", metrics.queued)
        yield _build_queue_gauge("workers", "Ready consumers of the queue.", metrics.workers)
        yield GaugeMetricFamily("exemplar_jobs_running", "Jobs that a worker has.", metrics.running)
        yield GaugeMetricFamily(
            "exemplar_stored_bytes", "Bytes counted against max_stored_bytes.", metrics.stored_bytes
        )
        ended = CounterMetricFamily("exemplar_jobs", "Ended jobs.", labels=["kind", "status"])
        for kind, status in product(_KINDS, _OUTCOMES):
            ended.add_metric([kind, status], metrics.counters.get(f"ended:{kind}:{status}", 0))
        yield ended
        yield CounterMetricFamily(
            "exemplar_lost_attempts",
            "Attempts whose worker or compute process died.",
            metrics.counters.get("lost_attempts", 0),
        )
        yield GaugeMetricFamily(
            "exemplar_webhooks_pending",
            "Webhooks of ended jobs and batches that are yet to be delivered.",
            metrics.counters.get("webhooks:pending", 0),
        )
        attempts = CounterMetricFamily(
            "exemplar_webhook_attempts", "Attempts to deliver a webhook.", labels=["outcome"]
        )
        for outcome in ("delivered", "retried", "failed"):
            attempts.add_metric([outcome], metrics.counters.get(f"webhook_attempts:{outcome}", 0))
        yield attempts
        yield self._build_histogram("wait", "Time from acceptance to a start.", "queue", QueueName)
        yield self._build_histogram("run", "Time from the last start to the end.", "kind", _KINDS)

    def _build_histogram(
        self, name: str, description: str, label: str, values: Iterable[str]
    ) -> Metric:
        family = HistogramMetricFamily(f"exemplar_job_{name}_seconds", description, labels=[label])
        counters = self._metrics.counters
        bounds = [f"{bound:g}" for bound in self._metrics.histogram_seconds] + ["+Inf"]
        for value in values:
            counts = accumulate(counters.get(f"{name}:{value}:{bound}", 0) for bound in bounds)
            total_ms = counters.get(f"{name}:{value}:sum", 0)
            family.add_metric([value], list(zip(bounds, counts, strict=True)), total_ms / 1000)
        return family


def _build_queue_gauge(name: str, description: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"exemplar_{name}", description, labels=["queue"])
    for queue in QueueName:
        family.add_metric([queue], values[queue])
    return family


def render_metrics(metrics: ServiceMetrics) -> bytes:
    return generate_latest(_MetricsCollector(metrics))
