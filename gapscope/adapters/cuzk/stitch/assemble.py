"""The stitching steps for one run, in order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch import anchors, circuits, devices, interleaved, owners, placement
from gapscope.adapters.cuzk.stitch.failures import list_failures
from gapscope.adapters.cuzk.stitch.jobs import list_jobs, synthesis_end
from gapscope.adapters.cuzk.stitch.line_calls import LineCalls
from gapscope.adapters.cuzk.stitch.matching import Match
from gapscope.adapters.cuzk.stitch.new_columns import NewColumns, gather_declared_columns, gather_new_columns
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.schema import CALLS, DOUBT
from gapscope.adapters.cuzk.stitch.sections import (
    FIELDS,
    ROUNDING_MS,
    is_whole,
    line_doubts_ms,
    line_offsets_ms,
    locked_lines,
    pick,
    residual_ms,
    sections_in_order,
    start_bounds_ms,
    sum_misfit_ms,
)
from gapscope.adapters.cuzk.stitch.setup import DaemonSetup, read_setup
from gapscope.adapters.cuzk.stitch.stamps import Stamps
from gapscope.adapters.cuzk.stitch.timeline import WHOLE_JOB, Clock, Timeline
from gapscope.adapters.cuzk.stitch.unexplained import Unexplained, allow_for_new_phases, find_unexplained
from gapscope.adapters.cuzk.vocabulary import LOGGED_FIELDS
from gapscope.model.run import STATUS, SYNTHESES
from gapscope.util.arrays import Columns, Floats, first_known, invert, known, take, unknown
from gapscope.util.tables import as_column

_TANGLED_SHARE = 0.1  # of sections broken by order alone, above which several locks must be printing
_MOST_ROUNDS = 6
_FRESH_START_MS = 120_000  # a log whose clock begins below this began with the daemon


@dataclass(frozen=True)
class StitchedRun:
    """One start of the daemon. `calls` has cuzk's own schema; the other frames have the Run's."""

    number: int
    setup: DaemonSetup
    calls: pl.DataFrame
    syntheses: pl.DataFrame
    jobs: pl.DataFrame
    failures: pl.DataFrame
    log: RunLog
    end_at_ms: float  # the last clocked line
    holes_at_ms: tuple[Floats, Floats]  # from and to, where the log says that lines were dropped
    new: NewColumns  # about the columns of `calls` that no grammar knows
    unexplained: Unexplained

    def timed(self, kind: str) -> pl.DataFrame:
        """A kind of tracing line, with its `at_ms` on the run's clock."""
        since_epoch = pl.col("time") - pl.lit(self.setup.epoch, pl.Datetime("us"))
        return self.log.table(kind).with_columns(at_ms=since_epoch.dt.total_microseconds() / 1000)

    def accepted_ms(self, rows: pl.DataFrame) -> Floats:
        """Of the job of each of these calls or syntheses."""
        return self.jobs["accepted_at_ms"].gather(rows["attempt"]).to_numpy()


def stitch_run(log: RunLog, number: int, adjust: Callable[[DaemonSetup], DaemonSetup]) -> StitchedRun:
    timeline = Timeline(log)
    calls = anchors.anchor_calls(timeline)
    setup = adjust(read_setup(timeline, has_clock=len(calls["job"]) > 0))
    sections, inner_lines = _find_sections(timeline, setup)
    syntheses = anchors.anchor_syntheses(timeline, calls)
    anchors.number_attempts(syntheses, calls)
    if setup.has_clock:
        setup = _stitch_on_clock(calls, sections, inner_lines, timeline, setup)
    else:
        calls = _stitch_without_clock(sections, inner_lines, timeline, list(calls))
        if setup.has_queue and len(calls["job"]):  # They are all put on GPU 0, which then needs a queue.
            setup = replace(setup, gpus=tuple(sorted({0, *setup.gpus})))
    _drop_foreign_ntt_detail(calls)
    new, unexplained = _add_new_fields(calls, syntheses, timeline, setup)

    call_frame = _call_frame(calls, timeline, setup).hstack(new.take_series())
    syntheses["stopped_at_ms"] = unknown(len(syntheses["job"]))
    synthesis_frame = _as_frame(SYNTHESES, syntheses, job_id=_per_job(timeline.job_ids, syntheses))
    synthesis_frame = synthesis_frame.with_columns(
        stopped_at_ms=synthesis_end(synthesis_frame, timeline.end_ms)
    )
    stamps = Stamps(timeline)
    failures = list_failures(stamps)
    jobs = list_jobs(stamps, synthesis_frame, call_frame, failures)
    return StitchedRun(
        number,
        setup,
        call_frame,
        synthesis_frame,
        jobs,
        failures,
        log,
        stamps.end_ms,
        stamps.holes_ms(),
        new,
        unexplained,
    )


def _add_new_fields(
    calls: Columns, syntheses: Columns, timeline: Timeline, setup: DaemonSetup
) -> tuple[NewColumns, Unexplained]:
    log = timeline.log
    gather_declared_columns(calls, log, LineCalls(calls, syntheses, timeline))
    new = gather_new_columns(log, LineCalls(calls, syntheses, timeline))
    unexplained = find_unexplained(calls, new, log.has("barrier_wait"))
    if unexplained.barrier_ms is not None:  # A new phase was taken for a wait, which misdated its call.
        calls["barrier_wait_ms"] = unexplained.barrier_ms
        calls["spare_low_ms"] = calls["spare_high_ms"] = unexplained.ms
        if setup.has_clock:
            _date_calls(calls, timeline, setup)
            new = gather_new_columns(log, LineCalls(calls, syntheses, timeline))
    return new, unexplained


def _find_sections(timeline: Timeline, setup: DaemonSetup) -> tuple[Columns, dict[str, Columns] | None]:
    """Where several locks print at once, the lines come too, since they are still to be put in sections."""
    lines = locked_lines(timeline.log)
    allow_for_new_phases(lines, timeline.log)
    sections = sections_in_order(lines, timeline.log.numbers("dropped", "seq"))
    if _is_tangled(sections, setup):
        return interleaved.found_sections(lines, timeline.clock), lines
    return sections, None


def _is_tangled(sections: Columns, setup: DaemonSetup) -> bool:
    if len(setup.gpus) == 1 or setup.lock_scope == "whole" or not known(sections["gpu_total_ms"]).any():
        return False
    broken = ~is_whole(sections)[1:-1]  # the log may begin and end mid-section
    return bool(broken.any()) and (len(setup.gpus) > 1 or broken.mean() > _TANGLED_SHARE)


def _stitch_on_clock(
    calls: Columns,
    sections: Columns,
    inner_lines: dict[str, Columns] | None,
    timeline: Timeline,
    setup: DaemonSetup,
) -> DaemonSetup:
    log, clock, count = timeline.log, timeline.clock, len(calls["job"])
    owners.match_epilogues(calls, log)
    calls["prep_msm_ms"], calls["b_g2_msm_ms"] = unknown(count), unknown(count)
    if not log.has("lock_taken") and not setup.enters_under_lock:
        # A first pass, as evidence of who held the lock when.
        owners.match_cpu_lines(
            calls, log, owners.cpu_brackets(log, [clock]), (unknown(count), unknown(count))
        )

    earliest_ms, latest_ms = start_bounds_ms(sections, clock)
    match = owners.match_sections(calls, sections, earliest_ms, latest_ms)
    if inner_lines:
        match = _match_by_handovers(
            calls, sections, match, devices.logged_gpu(log, calls), earliest_ms, latest_ms
        )
        call = invert(match.line, len(sections["gpu_total_ms"]))
        timed_ms = placement.timed_lock_ms(sections | {"entry_at_ms": take(calls["entry_at_ms"], call)})
        earliest_ms = np.fmax(earliest_ms, first_known(timed_ms - 1, take(calls["entry_at_ms"], call)))
        interleaved.fill_sections(sections, inner_lines, clock, earliest_ms, np.fmin(latest_ms, timed_ms + 2))
        if not log.has("lock_taken"):
            match = owners.match_sections(calls, sections, *start_bounds_ms(sections, clock))
    for name in list(sections):  # one at a time, so that both are never held whole
        calls[name] = take(sections.pop(name), match.line)
    calls["doubtful"] = np.fmax(calls.get("doubtful", 0.0), match.doubtful)
    if log.events.new_lines.lines:
        calls["section_tied"] = match.is_tied.astype(np.float64)

    setup = _assign_devices(calls, log, setup)
    if setup.enters_under_lock:
        calls["lock"] = np.zeros(count)
        placement.enter_under_one_lock(calls)
    calls["doubtful"] = np.maximum(calls["doubtful"], devices.overlaps_under_one_lock(calls, calls["lock"]))
    _date_calls(calls, timeline, setup)
    return setup


def _date_calls(calls: Columns, timeline: Timeline, setup: DaemonSetup) -> None:
    earliest_ms, latest_ms = start_bounds_ms(calls, timeline.clock)
    _match_cpu_lines_between_sections(calls, timeline, earliest_ms, latest_ms)
    placement.place_calls(calls, setup, earliest_ms, latest_ms)


def _match_by_handovers(
    calls: Columns, sections: Columns, match: Match, gpus: Floats, earliest_ms: Floats, latest_ms: Floats
) -> Match:
    """Each section that is put right dates a release, which can put the next one on that GPU right."""
    for _ in range(_MOST_ROUNDS if known(sections["mutex_wait_ms"]).any() else 0):
        unlocks = owners.Unlocks(gpus, calls["entry_at_ms"] + take(sections["total_start_fn_ms"], match.line))
        was, match = match, owners.match_sections(calls, sections, earliest_ms, latest_ms, unlocks)
        if np.array_equal(was.line, match.line):
            break
    return match


def _match_cpu_lines_between_sections(
    calls: Columns, timeline: Timeline, earliest_ms: Floats, latest_ms: Floats
) -> None:
    """The locked lines, now dated, narrow the brackets of the unlocked ones among them."""
    timed_ms = placement.timed_lock_ms(calls)
    earliest_ms = first_known(timed_ms - 1, np.fmax(earliest_ms, calls["entry_at_ms"]))
    latest_ms = first_known(timed_ms + 3, latest_ms)
    sound = np.where(
        ((calls["doubtful"] == 0) | known(timed_ms)) & (earliest_ms <= latest_ms + ROUNDING_MS), 0, np.nan
    )
    offsets_ms = line_offsets_ms(calls)
    clocks = (
        Clock.of(
            calls[f"{kind}_seq"] + sound,
            earliest_ms + offsets_ms[kind] - earlier_ms,
            latest_ms + offsets_ms[kind] + (later_ms + 2),
        )
        for kind in ("lock_taken", "ntt_msm_h", "batch_add", "tail_msm")
        for earlier_ms, later_ms in [line_doubts_ms(calls, kind)]
    )
    brackets = owners.cpu_brackets(timeline.log, chain([timeline.clock], clocks))
    waited_ms = owners.barrier_end_offset_ms(calls)
    by_ms = first_known(waited_ms, calls["ntt_msm_h_ms"]) + (
        line_doubts_ms(calls, "barrier_wait")[1] + ROUNDING_MS
    )
    owners.match_cpu_lines(
        calls, timeline.log, brackets, (earliest_ms + waited_ms - ROUNDING_MS, latest_ms + by_ms)
    )


def _assign_devices(calls: Columns, log: RunLog, setup: DaemonSetup) -> DaemonSetup:
    """Set each call's `lock` (the GPU its worker belongs to) and `gpu` (the one that did the work)."""
    notes = []
    lock = devices.logged_gpu(log, calls)
    per_gpu = setup.workers_per_gpu
    if np.isnan(lock).any():
        per_gpu = per_gpu or devices.inferred_workers_per_gpu(calls)
        lock = first_known(lock, first_known(calls["worker"], 0.0) // per_gpu)
        if lock.max() > 0:
            notes.append(
                f"No line says which GPU a worker uses. Their locking suggests {per_gpu} to a GPU; the GPU "
                "numbers are assumed. Keep stdout too, from the daemon's start, to be sure."
            )
    calls["lock"] = calls["gpu"] = lock
    gpus = {*setup.gpus, *np.unique(lock).astype(int).tolist()}
    if len(gpus) > 1 and not setup.is_at_least("ntt-detail"):
        calls["gpu"] = np.zeros(len(lock))
        notes.append(
            "This early build runs every single-circuit call on device 0, whichever GPU its worker names, so "
            "all calls are charged to GPU 0."
        )
    if log.numbers("tail_msm", "gpu_tid").max(initial=0) > 0:
        notes.append(
            "Some batches were spread over several GPUs. Each is shown by its first thread's phases."
        )
    if not per_gpu:
        per_gpu = max(len(np.unique(calls["worker"][lock == gpu])) for gpu in np.unique(lock))
    gpus |= set(np.unique(calls["gpu"]).astype(int).tolist())
    return replace(setup, gpus=tuple(sorted(gpus)), workers_per_gpu=per_gpu, notes=tuple(notes))


def _stitch_without_clock(
    sections: Columns, inner_lines: dict[str, Columns] | None, timeline: Timeline, anchor_names: list[str]
) -> Columns:
    """Each section is a call. Nothing ties a prep or b_g2 line to one, so those stay unmatched."""
    if inner_lines:
        undated = unknown(len(sections["gpu_total_ms"]))
        interleaved.fill_sections(sections, inner_lines, timeline.clock, undated, undated)
    calls = pick(sections, np.flatnonzero(known(placement.phases_length_ms(sections))))
    count = len(calls["gpu_total_ms"])
    calls = dict.fromkeys((*CALLS, *anchor_names, "num_circuits"), np.broadcast_to(np.nan, count)) | calls
    calls["lock"], calls["gpu"] = np.zeros(count), np.zeros(count)
    placement.lay_end_to_end(calls)
    return calls


def _drop_foreign_ntt_detail(calls: Columns) -> None:
    """Keep CUZK_NTT_H only where it covers the call's circuits: no more, and no fewer."""
    # A partition is one circuit, whichever b_g2 line it was given. batch_size counts sectors, not circuits.
    by_lines = first_known(calls["num_circuits"], calls.get("ntt_h_lines", np.nan), calls["batch_size"], 1.0)
    calls["circuits"] = np.where(calls["partition"] >= 0, 1, np.maximum(by_lines, 1))
    foreign = calls["ntt_h_total_ms"] > calls["ntt_msm_h_ms"] + ROUNDING_MS * calls["circuits"]
    foreign |= calls.get("ntt_h_lines", np.nan) < calls["circuits"]
    for name in (*FIELDS["ntt_h"], "ntt_h_seq") if foreign.any() else ():
        calls[name] = np.where(foreign, np.nan, calls[name])


def _call_frame(calls: Columns, timeline: Timeline, setup: DaemonSetup) -> pl.DataFrame:
    log, count = timeline.log, len(calls["job"])
    kinds = _per_job(circuits.proof_kinds(log, timeline.job_ids), calls)
    saw_start = log.has("engine_start", "daemon_start") or bool(
        (log.numbers("synth_start", "offset_ms")[:1] < _FRESH_START_MS).any()
        and not np.isnan(calls["start_seq"][:1] + calls["synth_start_at_ms"][:1]).any()
    )
    failed = known(calls["failure_seq"])
    cut = np.isnan(
        calls["start_seq"] + calls["end_seq"] if setup.has_clock else placement.phases_length_ms(calls)
    )
    locked_doubt = (calls.get("doubtful", 0.0) > 0) | (sum_misfit_ms(calls) > 0)
    calls |= {
        "call": np.arange(count, dtype=np.float64),
        "constraints": circuits.constraints(log, calls, kinds),
        "cold": circuits.is_cold(log, calls, kinds, saw_start),
        "pinned": _pinned(calls, setup),
        "barrier_wait_ms": first_known(calls["barrier_wait_ms"], _barrier_by_residual_ms(calls)),
    }
    doubt = np.select([locked_doubt, calls.get("cpu_doubtful", np.zeros(count)) > 0], [0, 1], 2)
    decimals = {name: pl.Float64() for name in LOGGED_FIELDS if _has_fractions(calls[name], log)}
    return _as_frame(
        pl.Schema({**CALLS, **decimals}),
        calls,
        job_id=_per_job(timeline.job_ids, calls),
        proof_kind=kinds,
        status=pl.Series(STATUS.categories, dtype=STATUS).gather(np.select([failed, cut], [1, 2], 0)),
        doubt=pl.Series([*DOUBT.categories, None], dtype=DOUBT).gather(doubt),
    )


def _has_fractions(values: Floats, log: RunLog) -> bool:
    return log.events.has_decimals and bool((values % 1 > 0).any())


def _barrier_by_residual_ms(calls: Columns) -> Floats:
    residual = residual_ms(calls)
    return np.where(residual <= ROUNDING_MS, 0, residual - 1)  # three roundings down leave about 1 ms over


def _pinned(calls: Columns, setup: DaemonSetup) -> Floats:
    """A pageable upload blocks the host, and so shows in ntt_kernels rather than in coset_intt_sync."""
    by_timing = np.where(
        known(calls["ntt_kernels_ms"]), calls["ntt_kernels_ms"] < calls["coset_intt_sync_ms"], np.nan
    )
    return first_known(
        calls["pinned"], calls["prestaged"], by_timing, np.nan if setup.pins is None else setup.pins
    )


def _per_job(values: pl.Series, rows: Columns) -> pl.Series:
    return values.gather(pl.Series(rows["job"], nan_to_null=True).cast(pl.UInt32))


def _as_frame(schema: pl.Schema, rows: Columns, **others: pl.Series) -> pl.DataFrame:
    """Empties `rows` as it goes, so that both are never held whole."""
    count = len(rows["job"])
    rows["partition"] = np.where(rows["partition"] == WHOLE_JOB, np.nan, rows["partition"])
    return pl.DataFrame(
        {
            name: as_column(others[name] if name in others else rows.pop(name), dtype, count)
            for name, dtype in schema.items()
        }
    )
