"""The daemon's ERROR lines, its panics and a start that died, as one table."""

import polars as pl

from gapscope.adapters.cuzk.stitch.stamps import Stamps
from gapscope.model.run import COULD_NOT_START, FAILURES

PANICKED = "a thread panicked"
_NEAR_SEQS = 16  # from a panic to its reason or its ERROR; other threads' lines may fall between
# The crates that the daemon proves with, as a panic's place in the source names them.
_OWN_SOURCE = r"cuzk|bell(person|pepper)|supraseal|sppark|storage.proofs|filecoin|ec.gpu|blst|neptune"


def list_failures(stamps: Stamps) -> pl.DataFrame:
    log = stamps.timeline.log
    found = [log.table("failure")] if log.has("failure") else []
    if log.has("panic"):
        found.append(_own_panics(stamps))
    if (last_words := log.start_error()) is not None:
        found.append(last_words.with_columns(message=pl.lit(COULD_NOT_START), job_id=pl.lit(None, pl.String)))
    found = [
        lines.with_columns(at_ms=pl.Series(stamps.at_ms(lines), nan_to_null=True))[FAILURES.names()]
        for lines in found
    ]
    return pl.concat(each.cast(FAILURES) for each in found).sort("seq") if found else FAILURES.to_frame()


def _own_panics(stamps: Stamps) -> pl.DataFrame:
    """A panic names no program, so its prefix, its source, its reason or an ERROR must show it to be ours."""
    log = stamps.timeline.log
    panics = log.table("panic")
    for kind, text in (("panic_reason", pl.col("error")), ("failure", pl.col("message").cast(pl.String))):
        following = log.table(kind).select("seq", text.alias(kind))
        panics = panics.join_asof(following, on="seq", strategy="forward", tolerance=_NEAR_SEQS)
    if log.events.notes.host is None:  # otherwise each line has its writer, and the others' are left out
        panics = panics.filter(
            pl.col("error").str.contains(_OWN_SOURCE)
            | pl.col("panic_reason").is_not_null()
            | pl.col("failure").str.contains("panicked")
        )
    return panics.with_columns(
        message=pl.lit(PANICKED),
        error=pl.coalesce(pl.format("{}, at {}", "panic_reason", "error"), "error"),
        job_id=pl.lit(None, pl.String),
    )
