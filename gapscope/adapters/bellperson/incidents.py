"""The findings that are incidents too: they have a time, and should make a host look sick."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from gapscope.adapters.bellperson.context import BellpersonContext
from gapscope.adapters.bellperson.fates import PANICKED
from gapscope.adapters.bellperson.rules import cards, posts
from gapscope.adapters.bellperson.stages import Call, StitchedRun
from gapscope.analysis import Analysis
from gapscope.analysis.incidents import Incident
from gapscope.analysis.incidents.restarts import Start
from gapscope.analysis.ledger import ENDED_IN_HAND
from gapscope.model.findings import Finding

_APART_MS = 3_600_000  # faulty proofs further apart, with a sound one between them, are separate incidents


def incidents_of(analysis: Analysis, stitched: StitchedRun) -> Iterator[Incident]:
    """Of the whole run."""
    for rule, is_faulty, kind in (
        (cards.no_gpu, partial(cards.never_had_a_kernel, stitched), None),
        (cards.cpu_fallback, partial(cards.fell_back, stitched), None),
        (posts.late_posts, posts.is_late, "winning-post"),
        (posts.late_posts, posts.is_late, "window-post"),
    ):
        alike = [call for call in stitched.calls if kind in (None, call.proof.kind)]
        for calls in _spells(alike, [n for n, call in enumerate(alike) if is_faulty(call)]):
            finding = next(
                each
                for each in rule(BellpersonContext(analysis, stitched, calls))
                if isinstance(each, Finding)
            )
            title, faulty = finding.title, [call for call in calls if is_faulty(call)]
            yield Incident(
                kind="slowdown",
                finding=finding.id,
                run=analysis.run.number,
                epoch=analysis.setup.epoch,
                start_at_ms=calls[0].start_ms,
                last_at_ms=max(call.until_ms for call in calls),
                # A PoSt's lateness ends with it. A card's fault lasts until a proof is spared.
                is_open=kind is None and calls[-1] is alike[-1] and not stitched.log.is_over,
                what=title if title[1].isupper() else title[0].lower() + title[1:],
                details=finding.evidence,
                remedies=finding.remedies,
                instances=finding.instances,
                counts={"calls": len(faulty)},
                job_ids=tuple(dict.fromkeys(call.proof.job_id for call in faulty)),
            )


def process_starts(stitched: StitchedRun) -> list[Start]:
    """The log's first line stands for the start of the first."""
    log, seqs = stitched.log, [restart.seq for restart in stitched.restarts]
    done, killed = Counter[int](), set[int]()
    for proof in stitched.proofs if seqs else ():
        process = bisect_right(seqs, proof.last_seq)
        if proof.failure is None:
            done[process] += proof.has_ended
        elif proof.failure.message in (ENDED_IN_HAND, PANICKED):
            killed.add(process)
    # An exit with no line after it may have been the last.
    firsts = [(log.lines[0].seq, 0.0)] + [r[:2] for r in stitched.restarts if r.seq < log.lines[-1].seq]
    return [
        Start(log.epoch + timedelta(milliseconds=at_ms), seq, False, done[number], number in killed)
        for number, (seq, at_ms) in enumerate(firsts)
    ]


def _spells(calls: list[Call], faulty: list[int]) -> list[list[Call]]:
    """Each runs from a faulty call to a faulty call."""
    bounds = list[list[int]]()
    for row in faulty:
        last = bounds[-1][1] if bounds else None
        if last is not None and (row == last + 1 or calls[row].start_ms - calls[last].until_ms < _APART_MS):
            bounds[-1][1] = row
        else:
            bounds.append([row, row])
    return [calls[first : last + 1] for first, last in bounds]
