"""Which of a trace's uploads are a/b/c vectors, where no label says."""

import numpy as np
import polars as pl

from gapscope.model.run import Run
from gapscope.util.arrays import floats
from gapscope.util.intervals import Intervals

_VECTORS = 3
_LEAST_BYTES = 4096
_LEAST_SHARE_IN_PHASE = 0.75  # of one size's copies. The phase's end may be an estimate


def with_vectors_named(records: pl.DataFrame, run: Run) -> pl.DataFrame:
    """By size: that of a call's vectors in the log, or one that is mostly sent in the upload phase."""
    phase, is_upload = run.vocabulary.upload_phase, pl.col("kind") == "h2d"
    uploads = records.lazy().filter(is_upload)
    if phase is None or uploads.select((pl.col("name") == "vector").any()).collect(engine="streaming").item():
        return records
    size = (pl.col("bytes") / 1000).round()  # as Nsight's CSV has it
    logged = run.calls.select(bytes=pl.col("upload_bytes") / pl.col("circuits") / _VECTORS)
    sizes = set(logged.filter(pl.col("bytes") >= _LEAST_BYTES).select(size)["bytes"].unique())

    gpus, lock_ms, unlock_ms = (floats(run.calls, name) for name in ("gpu", "lock_at_ms", "unlock_at_ms"))
    counts = []
    for gpu in run.setup.gpus:
        if gpu in run.early_uploads:
            continue
        own = gpus == gpu
        held = Intervals.covering(lock_ms[own], unlock_ms[own])
        uploading = Intervals.covering(lock_ms[own], run.extent(phase)[1][own])
        copies = uploads.filter(pl.col("gpu") == gpu, pl.col("bytes") >= _LEAST_BYTES)
        frame = copies.select(size, "start_at_ms", "end_at_ms").collect(engine="streaming")
        times = floats(frame, "start_at_ms"), floats(frame, "end_at_ms")
        counts.append(frame.select("bytes", held=held.overlap(*times), inside=uploading.overlap(*times)))
    if counts:
        by_size = pl.concat(counts).group_by("bytes").sum()
        sizes |= set(by_size.filter(pl.col("inside") > _LEAST_SHARE_IN_PHASE * pl.col("held"))["bytes"])
    is_vector = is_upload & size.is_in(np.array(sorted(sizes), dtype=np.float64))
    name = pl.when(is_vector).then(pl.lit("vector", records.schema["name"])).otherwise("name")
    return pl.concat((piece.with_columns(name=name) for piece in records.iter_slices(500_000)), rechunk=False)
