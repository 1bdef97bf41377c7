"""The daemon's ERROR lines and panics, as one table."""

import polars as pl

from gapscope.adapters.cuzk.stitch.stamps import Stamps
from gapscope.model.run import FAILURES

_REASON_WITHIN = 16  # seqs after its panic; other threads' lines may fall between


def list_failures(stamps: Stamps) -> pl.DataFrame:
    log = stamps.timeline.log
    errors, panics = log.table("failure"), log.table("panic")
    if len(panics):
        panics = panics.join_asof(
            log.table("panic_reason").select("seq", reason="error"),
            on="seq",
            strategy="forward",
            tolerance=_REASON_WITHIN,
        ).with_columns(
            message=pl.lit("a thread panicked"),
            error=pl.coalesce(pl.format("{}, at {}", "reason", "error"), "error"),
            job_id=pl.lit(None, pl.String),
        )
    found = [
        lines.with_columns(at_ms=pl.Series(stamps.at_ms(lines), nan_to_null=True))[FAILURES.names()]
        for lines in (errors, panics)
        if len(lines)
    ]
    return pl.concat(each.cast(FAILURES) for each in found).sort("seq") if found else FAILURES.to_frame()
