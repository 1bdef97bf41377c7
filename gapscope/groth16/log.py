"""Writing a run's log in the format of cuzk's release."""

import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TextIO

PROVER_MARK = "GAPSCOPE_PROVER:"
JOB_ID = "porep-reference-1"
ENGINE = "cuzk_core::engine"


def _pairs(fields: Mapping[str, object], separator: str = " ") -> str:
    return separator.join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}" for key, value in fields.items()
    )


class Stopwatch:
    """Whole milliseconds, cut short as cuzk's are."""

    def __init__(self) -> None:
        self._start_ns = self._lap_ns = time.monotonic_ns()

    def total_ms(self) -> int:
        return (time.monotonic_ns() - self._start_ns) // 1_000_000

    def lap_ms(self) -> int:
        previous_ns, self._lap_ns = self._lap_ns, time.monotonic_ns()
        return (self._lap_ns - previous_ns) // 1_000_000


class Log:
    """Each line is flushed as it is written, so a run that is cut short leaves whole lines."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.origin_ns = time.monotonic_ns()  # zero on the TIMELINE clock
        self._origin = datetime.now(UTC)

    def prover(self, **fields: object) -> None:
        self._write(f"{PROVER_MARK} {_pairs(fields)}")

    def timing(self, **fields: int) -> None:
        self._write(f"CUZK_TIMING: {_pairs(fields)}")

    def ntt_h(self, **ms: int) -> None:
        self._write(f"CUZK_NTT_H: {_pairs({name: f'{value}ms' for name, value in ms.items()})}")

    def timeline(self, event: str, **detail: int) -> None:
        offset_ms = (time.monotonic_ns() - self.origin_ns) // 1_000_000
        self._write(f"TIMELINE,{offset_ms},{event},{JOB_ID},{_pairs(detail, ',')}")

    def info(self, source: str, message: str, **fields: object) -> None:
        """`source` is the target, after any span."""
        self._event(time.monotonic_ns() - self.origin_ns, source, message, fields)

    def engine_start(self) -> None:
        """The two lines whose time is the clock's zero."""
        self._event(0, "cuzk_daemon", "cuzk-daemon starting", {})
        self._event(0, ENGINE, "starting cuzk engine", {"pipeline_enabled": True})

    def _event(self, offset_ns: int, source: str, message: str, fields: Mapping[str, object]) -> None:
        moment = self._origin + timedelta(microseconds=offset_ns // 1000)
        self._write(f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}  INFO {source}: {message} {_pairs(fields)}".rstrip())

    def _write(self, line: str) -> None:
        with self._lock:
            self._file.write(line + "\n")
            self._file.flush()
