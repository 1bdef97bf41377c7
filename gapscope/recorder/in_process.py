"""Recording the calling process's own kernels and copies, between two points of its choosing."""

import ctypes
import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from gapscope.recorder.files import Activity, Tally, begin_activity, read_activities
from gapscope.recorder.library import cupti_libraries, injection_library
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted


class RecordingError(GapscopeError):
    pass


class InProcessRecording:
    """Starts when it is made, and must be stopped before another is made."""

    def __init__(self) -> None:
        with ExitStack() as cleanup:
            try:
                cupti = os.fsencode("\n".join(map(str, cupti_libraries())))
                self._library = ctypes.CDLL(str(injection_library()))
                self._path = Path(cleanup.enter_context(TemporaryDirectory()), "activity")
                self._origin_ns = begin_activity(self._path)
            except (GapscopeError, OSError) as problem:
                raise RecordingError(str(problem)) from problem
            self._call("gapscope_start", os.fsencode(self._path), cupti, ctypes.c_uint64(self._origin_ns))
            self._cleanup = cleanup.pop_all()

    def stop(self) -> list[Activity]:
        """Call it once the GPU is idle. Gives every record, on the monotonic clock, or else raises."""
        with self._cleanup:
            self._call("gapscope_stop")
            if dropped := Tally.of(self._path).dropped:
                raise RecordingError(f"CUPTI dropped {counted(dropped, 'record')}.")
            return list(read_activities(self._path, self._origin_ns))

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if problem := function(*arguments):
            raise RecordingError(os.fsdecode(problem))
