"""Jobs that took longer than their kind may: a PoSt by the chain's rule, any kind by the user's."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.ledger import in_hand
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Finding, Findings, finding_types
from gapscope.model.run import DEADLINES_MS, Run
from gapscope.util.text import counted, duration, shown

WhyLate = Callable[[str], tuple[str, Remedy] | None]  # from a job's id: what made it wait, and the remedy


def late_jobs(run: Run, kind: str, deadline_ms: float, since_ms: float, now_ms: float) -> pl.DataFrame:
    """`job_id`, `took_ms` and `start_seq` of those under way between two moments, the slowest first."""
    # A job that is cut counts only as far as its lines go.
    open_ms = pl.when(pl.Series(in_hand(run))).then(now_ms).otherwise("last_at_ms")
    until_ms = pl.coalesce("finished_at_ms", open_ms).clip(upper_bound=now_ms)
    took_ms = until_ms - pl.col("accepted_at_ms")
    return (
        run.jobs.with_columns(pl.col("job_id").fill_null("one"), took_ms=took_ms, until_ms=until_ms)
        .filter(pl.col("proof_kind") == kind, pl.col("until_ms") >= since_ms, pl.col("took_ms") > deadline_ms)
        .select("job_id", "took_ms", "start_seq")
        .sort("took_ms", descending=True, maintain_order=True)
    )


def lateness(count: int, kind: str, deadline_ms: float, job_id: str, took_ms: float) -> str:
    return (
        f"{counted(count, f'{kind} job')} passed the deadline of {duration(deadline_ms)}; "
        f"{shown(job_id, 80)} took {duration(took_ms)} or more."
    )


def with_late_posts(findings: Findings, analysis: Analysis, why_late: WhyLate) -> Findings:
    """Adds a finding for each kind of PoSt that was late, unless a rule of the prover's has one."""
    run, window, found = analysis.run, analysis.window, list(findings.found)
    for kind in filter(run.jobs["proof_kind"].unique().to_list().__contains__, DEADLINES_MS):
        name, until_ms = f"late-{kind}", min(window.until_ms, run.last_line_at_ms)
        late = late_jobs(run, kind, DEADLINES_MS[kind], window.since_ms, until_ms)
        if window.selection.job is not None:
            late = late.filter(pl.col("job_id") == window.selection.job)
        if late.is_empty() or any(each.id == name for each in found):
            continue
        job_id, took_ms, _ = late.row(0)
        reason, entry = why_late(job_id), finding_types()[name]
        evidence = (lateness(len(late), kind, DEADLINES_MS[kind], job_id, took_ms), *(reason or ())[:1])
        instances = RuleContext(analysis).instances([(job, ms, None, seq) for job, ms, seq in late.rows()])
        how = reason[1] if reason else remedy("examine-late-job")
        found.append(
            Finding(name, entry.title, None, None, evidence, (how,), instances, severity=entry.severity)
        )
    added = {each.id for each in found[len(findings.found) :]}
    ruled_out = [check for check in findings.ruled_out if check.id not in added]
    return replace(findings, found=found, ruled_out=ruled_out)
