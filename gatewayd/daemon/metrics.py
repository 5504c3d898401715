"""Prometheus metrics, worked out when they are asked for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gatewayd.daemon.housekeeping import Housekeeping
from gatewayd.gateway import Gateway
from gatewayd.store.records import RunEnding, SessionState


def _labelled(
    family: GaugeMetricFamily | CounterMetricFamily, always: Iterable[str], counts: Mapping[str, int]
) -> Metric:
    for label, count in {**dict.fromkeys(always, 0), **counts}.items():
        family.add_metric([label], count)
    return family


@dataclass
class _Collector(Collector):
    gateway: Gateway
    housekeeping: Housekeeping

    def collect(self) -> Iterator[Metric]:
        gateway, store = self.gateway, self.housekeeping.store
        sessions = GaugeMetricFamily("gatewayd_sessions", "Stored sessions.", labels=["state"])
        yield _labelled(sessions, get_args(SessionState), gateway.overview.count_by_state())
        leases = GaugeMetricFamily("gatewayd_leases", "Process leases.", labels=["state"])
        yield _labelled(leases, ("open", "closing", "closed", "lost"), store.leases.count_by_state())
        runs = CounterMetricFamily("gatewayd_runs", "Runs that have ended since the start.", labels=["outcome"])
        yield _labelled(runs, get_args(RunEnding), gateway.ledger.outcomes)
        for name, documentation, value in (
            ("runtimes", "Sessions that have an agent process.", len(gateway.supervisor)),
            ("spares", "Agent processes kept ready.", len(gateway.spares)),
            ("active_runs", "Turns that are running.", len(gateway.overview.running())),
            ("queue_depth", "Messages waiting behind a turn.", gateway.overview.queued_runs()),
            ("pending_approvals", "Permission requests waiting for a person.", len(gateway.approvals.pending())),
            ("connections", "Connected clients.", len(gateway.clients)),
            ("loop_lag_seconds", "The event loop's worst lateness in the last minute.", self.housekeeping.loop_lag),
        ):
            yield GaugeMetricFamily(f"gatewayd_{name}", documentation, value=value)
        yield from PROCESS_COLLECTOR.collect()


def render_metrics(gateway: Gateway, housekeeping: Housekeeping) -> tuple[bytes, str]:
    return generate_latest(_Collector(gateway, housekeeping)), CONTENT_TYPE_PLAIN_0_0_4
