"""What the service shows of itself over time: Prometheus metrics, and the dashboard's history."""

import bisect
import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from clickodds.model.metrics import entropy
from clickodds.server.budget import Budget
from clickodds.service.service import Service

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)
HISTORY = 3600  # Samples, one a second.
SUMS = ("weight", "clicks", "predicted", "loss")


class Traffic:
    """Requests by route and status. Plain lists: the library's locks would cost a tenth of one."""

    def __init__(self) -> None:
        # A count for each bucket and for beyond, then the sum of seconds.
        self.rows: dict[tuple[str, int], list[float]] = defaultdict(
            lambda: [0] * (len(BUCKETS) + 2)
        )

    def count(self, route: str, status: int, seconds: float) -> None:
        row = self.rows[route, status]
        row[bisect.bisect_left(BUCKETS, seconds)] += 1
        row[-1] += seconds


class Monitor(Collector):
    def __init__(self, service: Service, budget: Budget) -> None:
        self.traffic, self.registry = Traffic(), CollectorRegistry()
        self._service, self._budget = service, budget
        self._samples: deque[tuple[float, ...]] = deque(maxlen=HISTORY + 1)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def sample(self) -> None:
        replica = self._service.replica
        learner = replica.scorer.learner
        sums = learner.metrics.sums.copy()
        if self._samples and self._samples[-1][1] > learner.events:
            self._samples.clear()  # Another model has taken its place.
        self._samples.append((time.time(), learner.events, *(float(sums[n].sum()) for n in SUMS)))

    def history(self, seconds: int, points: int) -> list[dict[str, float | None]]:
        """The last `seconds`, as at most `points` intervals."""
        samples = list(self._samples)[-seconds - 1 :]
        edges = samples[:: -max(-(-(len(samples) - 1) // points), 1)][::-1]
        return [_interval(before, after) for before, after in itertools.pairwise(edges)]

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        service = self._service
        state, listed = service.replica.state, service.node.catalog.listed
        learner, ledger, joins = state.learner, state.ledger, state.ledger.joins
        for name, text, value in (
            ("events", "Events that the model has learned.", learner.events),
            ("evictions", "Keys evicted.", int(learner.table.counts[0]["evictions"])),
            ("log_written_bytes", "Bytes of records in the log, ever.", ledger.log_bytes),
        ):
            yield CounterMetricFamily(f"clickodds_{name}", text, value)
        for name, text, level in (
            ("features", "Keys in the model.", learner.table.size - 1),
            ("max_features", "The cap on keys.", learner.settings.max_features),
            ("paused", "1 while learning is paused.", ledger.paused),
            ("ready", "1 while /readyz succeeds.", not service.unready),
            ("storage_trouble", "1 while writes or snapshots fail.", bool(service.trouble)),
            ("pending_bytes", "Bodies and replies in progress.", self._budget.used),
            ("waiting_impressions", "Impressions in their window.", len(state.waiting.by_id)),
            ("waiting_bytes", "Memory of waiting impressions.", state.waiting.size),
            ("feed_silent", "1 while the click feed looks broken.", ledger.feed.silent),
            ("log_position", "The last record that this node applied.", ledger.position),
            ("log_lag_records", "Records that this node has yet to apply.", service.snapshots.lag),
        ):
            yield GaugeMetricFamily(f"clickodds_{name}", text, float(level))
        if listed:
            age = time.time() - listed[0].time.timestamp()
            yield GaugeMetricFamily("clickodds_snapshot_age_seconds", "Of the newest one.", age)
        for name, label, text, counts in (
            ("impressions", "result", "Impressions.", ("tracked", "untracked", "learned")),
            ("feedback", "result", "Feedback.", ("joined", "duplicate", "unknown")),
        ):
            yield _counters(name, text, label, {key: getattr(joins, key) for key in counts})
        yield _counters("dropped_impressions", "Impressions not learned.", "reason", joins.dropped)
        yield from _quality(learner.metrics.summary())

    def _traffic(self) -> Iterator[Metric]:
        labels = ["route", "status"]
        total = CounterMetricFamily("clickodds_http_requests", "Requests answered.", labels=labels)
        seconds = HistogramMetricFamily(
            "clickodds_http_request_duration_seconds", "Time to answer.", labels=labels
        )
        for (route, status), row in list(self.traffic.rows.items()):
            counts = list(itertools.accumulate(row[:-1]))
            buckets = list(zip([*map(str, BUCKETS), "+Inf"], counts, strict=True))
            total.add_metric([route, str(status)], counts[-1])
            seconds.add_metric([route, str(status)], buckets, row[-1])
        yield from (total, seconds)


def _interval(before: tuple[float, ...], after: tuple[float, ...]) -> dict[str, float | None]:
    seconds, events, weight, clicks, predicted, loss = (
        new - old for old, new in zip(before, after, strict=True)
    )
    learned = events > 0 and weight > 0
    return {
        "time": after[0],
        "events_per_second": events / seconds if seconds > 0 else 0.0,
        "log_loss": loss / weight if learned else None,
        "base_log_loss": entropy(clicks / weight) if learned else None,
        "predicted_rate": predicted / weight if learned else None,
        "click_rate": clicks / weight if learned else None,
    }


def _counters(name: str, text: str, label: str, counts: dict[str, int]) -> Metric:
    family = CounterMetricFamily(f"clickodds_{name}", text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _quality(summary: dict[str, dict[str, float | None]]) -> Iterator[Metric]:
    for name in summary["recent"]:
        text = f"{name.replace('_', ' ').capitalize()}, of events scored before they were learned."
        family = GaugeMetricFamily(f"clickodds_{name}", text, labels=["window"])
        for window, metrics in summary.items():
            if (value := metrics[name]) is not None:
                family.add_metric([window], value)
        yield family
