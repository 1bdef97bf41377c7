"""Log text for the tests: every line differs, so a lost or repeated one shows."""

import gzip
import random
from pathlib import Path

RECORDINGS = Path(__file__).parents[2] / "fixtures" / "recordings"
NOISE = b"curio: heartbeat from 3 sealing tasks\n"


def daemon_lines(first, last):
    return b"".join(
        b"TIMELINE,%d,GPU_END,porep-1000-%d,worker=1,partition=3,gpu_ms=3890\n" % (number, number)
        for number in range(first, last)
    )


def incompressible_lines(size_bytes, seed=0):
    """Gzip only halves these."""
    draw = random.Random(seed)
    return b"".join(
        b"CUZK_TIMING: %s\n" % draw.randbytes(493).hex().encode() for _ in range(size_bytes // 1000)
    )


def saved(path):
    content = Path(path).read_bytes()
    return gzip.decompress(content) if str(path).endswith(".gz") else content


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())
