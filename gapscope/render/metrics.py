"""The snapshots as Prometheus metrics, served or written to a file."""

import fcntl
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gapscope.app.watch.log import Snapshot, WatchedLog
from gapscope.app.watch.totals import Histogram
from gapscope.model.health import State
from gapscope.model.incident import Kind
from gapscope.util.errors import GapscopeError
from gapscope.util.files import write_text
from gapscope.util.guard import cannot_write
from gapscope.util.text import shown

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:]*)):)?(?P<port>[0-9]{1,5})")


class _Families:
    """One scrape's worth."""

    def __init__(self) -> None:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"gapscope_{name}", text, labels=("host", *labels))

        def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"gapscope_{name}", text, labels=("host", *labels))

        def histogram(name: str, text: str, label: str) -> HistogramMetricFamily:
            return HistogramMetricFamily(f"gapscope_{name}", text, labels=("host", label))

        self.up = gauge("source_up", "1 while the log can be read.")
        self.running = gauge("prover_running", "1 while the prover runs, where its process can be seen.")
        self.losses = counter("line_losses", "Times that lines of the log were found to be missing.")
        self.age = gauge("last_line_age_seconds", "Time since the prover's last line.")
        self.analysed = gauge("last_analysis_timestamp_seconds", "When the log was last analysed.")
        self.state = gauge("state", "1 for the state that the host is in.", "state")
        self.problems = gauge("problem", "1 for each problem behind that state.", "problem", "state")
        self.incidents = gauge("open_incidents", "Incidents that are still going on.", "kind")
        self.open_jobs = gauge("open_jobs", "Jobs in hand, by whether they have stalled.", "status")
        self.seconds = counter("gpu_seconds", "A GPU's time by cause.", "gpu", "cause")
        self.calls = counter("calls", "Finished calls through the prover, such as partitions.", "gpu")
        self.proofs = counter("proofs", "Jobs that ended in a proof.", "kind")
        self.failures = counter("proof_failures", "Jobs that failed or were lost.", "kind", "status")
        self.latency = histogram("proof_duration_seconds", "From a job's arrival to its proof.", "kind")
        self.phases = histogram("phase_duration_seconds", "A call's time in each phase.", "phase")

    def add(self, log: WatchedLog) -> None:
        host, health = shown(log.inbox.name), log.health
        if log.inbox.has_started or health:
            self.up.add_metric([host], log.is_up)
            self.losses.add_metric([host], log.inbox.losses)
        if log.is_up and (status := log.inbox.status) and status.is_running is not None:
            self.running.add_metric([host], status.is_running)
        if (age_s := log.last_line_age_s()) is not None:
            self.age.add_metric([host], round(age_s, 3))
        if health:
            for state in State:
                self.state.add_metric([host, state.name.lower()], state is health.state)
            for name, state in dict.fromkeys((problem.id, problem.state) for problem in health.problems):
                self.problems.add_metric([host, name, state.name.lower()], 1)
        if log.snapshot:
            self._add_snapshot(host, log.snapshot)

    def _add_snapshot(self, host: str, snapshot: Snapshot) -> None:
        totals = snapshot.totals
        self.analysed.add_metric([host], round(snapshot.at_s, 3))
        for kind in get_args(Kind):
            self.incidents.add_metric(
                [host, kind], sum(each.kind == kind for each in snapshot.open_incidents)
            )
        if snapshot.jobs_in_hand is not None and (stalled := snapshot.health.stalled_jobs) is not None:
            self.open_jobs.add_metric([host, "stalled"], stalled)
            self.open_jobs.add_metric([host, "active"], max(snapshot.jobs_in_hand - stalled, 0))
        for (gpu, cause), seconds in totals.gpu_seconds.items():
            self.seconds.add_metric([host, str(gpu), cause], round(seconds, 3))
        for gpu, calls in totals.calls.items():
            self.calls.add_metric([host, str(gpu)], calls)
        for kind, latency in totals.latency.items():
            self.proofs.add_metric([host, kind], totals.jobs[kind, "complete"])
            for status in ("failed", "lost"):
                self.failures.add_metric([host, kind, status], totals.jobs[kind, status])
            self.latency.add_metric([host, kind], _buckets(latency), latency.sum_s)
        for phase, took in totals.phases.items():
            self.phases.add_metric([host, phase], _buckets(took), took.sum_s)


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(
        zip([*(str(float(each)) for each in histogram.bounds_s), "+Inf"], histogram.counts, strict=True)
    )


class Metrics(Collector):
    def __init__(self, logs: Sequence[WatchedLog]) -> None:
        self._logs, self._registry = logs, CollectorRegistry()
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        families = _Families()
        for log in self._logs:
            families.add(log)
        yield from vars(families).values()

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def write(self, path: Path) -> None:
        write_text(path, self.text(), again=True)

    @contextmanager
    def serving(self, address: str) -> Iterator[str]:
        """Yields the URL."""
        host, port = parse_address(address)
        try:
            server, _ = start_http_server(port, host, self._registry)
        except (OSError, UnicodeError) as problem:
            raise GapscopeError(
                f"cannot listen on {address}: {getattr(problem, 'strerror', problem)}. Give --listen a free "
                "port, and if it names a host, an address of this machine."
            ) from problem
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
        finally:
            server.shutdown()
            server.server_close()


@contextmanager
def owning(textfile: Path) -> Iterator[None]:
    """Keeps a second watch from it. The lock is on a file beside it, since each writing replaces it."""
    if textfile.exists() and not textfile.is_file():
        yield
        return
    target = Path(os.path.realpath(textfile))
    lock = target.with_name(f".{target.name}.lock")
    with ExitStack() as cleanup:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            held = os.open(lock, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            cleanup.callback(os.close, held)
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GapscopeError(
                f"another watch writes {textfile}. Give each its own --textfile, or one watch all the logs."
            ) from None
        except OSError as problem:
            raise cannot_write(textfile, problem.strerror or problem) from problem
        cleanup.callback(lock.unlink, missing_ok=True)
        yield


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or int(match["port"]) > 65_535:
        raise GapscopeError(f"--listen {text!r} is not [HOST:]PORT. Try --listen 9877.")
    return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])
