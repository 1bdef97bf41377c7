"""One recording, from the program's start to its exit code."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gapscope.recorder.files import Files, Tally, begin_activity
from gapscope.recorder.library import cupti_libraries, injection_library
from gapscope.recorder.program import NEVER_NS, Program
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, printable

INJECTION = "CUDA_INJECTION64_PATH"
_SECOND_NS = 10**9
_SETTLE_NS = 5 * _SECOND_NS // 2  # a little over the library's wait for work that is under way

Diagnose = Callable[[Path, Path | None, Path], None]  # the log, the activity if any, and the report to write


def say(message: str) -> None:
    with suppress(OSError):  # a full disk or a closed terminal
        os.write(2, f"gapscope: {printable(message)}\n".encode(errors="backslashreplace"))


def record(
    command: Sequence[str], folder: Path, after_s: float, for_s: float | None, diagnose: Diagnose | None
) -> int:
    """Returns the program's exit code. No failure to record or to diagnose stops the program."""
    files, until_ns, injection = _prepare(folder, after_s, for_s)
    try:
        program = Program(command, {**os.environ, **injection}, files.log if files else None, until_ns)
    except OSError as problem:
        say(f"cannot run {command[0]}: {problem.strerror}. Put the whole command after `--`.")
        for path in (files.log, files.activity) if files else ():
            path.unlink(missing_ok=True)
        return 127 if isinstance(problem, FileNotFoundError) else 126

    def conclude() -> None:
        program.release_signals()
        if files:
            with suppress(KeyboardInterrupt):
                _conclude(files, bool(injection), after_s, diagnose)

    ended = program.wait(until_ns + _SETTLE_NS)
    if ended:
        _wait_for_children(program, until_ns + _SETTLE_NS)
        conclude()
    else:
        say("The recording has ended. The program runs on.")
        # In a process of its own, so that signals still reach the program, and its memory is given back.
        concluding = multiprocessing.get_context("fork").Process(target=conclude)
        try:
            concluding.start()
        except OSError as problem:
            say(f"cannot start the diagnosis: {problem.strerror}. Run `gapscope diagnose` on the files.")
        while not program.wait(time.monotonic_ns() + _SECOND_NS):
            concluding.is_alive()  # reaps it
        program.wait_for_output(time.monotonic_ns() + _SECOND_NS)
        program.release_signals()
    assert program.exit_code is not None
    return program.exit_code


def _prepare(folder: Path, after_s: float, for_s: float | None) -> tuple[Files | None, int, dict[str, str]]:
    """The files, the recording's end on the monotonic clock, and the variables that start the library."""
    try:
        files = Files.claim(folder)
    except OSError as problem:
        say(f"Nothing is recorded: cannot write to {folder}: {problem.strerror}. The program runs on.")
        return None, NEVER_NS, {}
    injection, origin_ns = {}, time.monotonic_ns()
    try:
        if other := os.environ.get(INJECTION):
            raise GapscopeError(f"CUPTI is already in use, by {other} in {INJECTION}. Unset that to record.")
        cupti, library = cupti_libraries(), injection_library()
        origin_ns = begin_activity(files.activity)
        injection = {
            INJECTION: str(library),
            "GAPSCOPE_RECORD_CUPTI": "\n".join(map(str, cupti)),
            "GAPSCOPE_RECORD_FILE": str(files.activity.absolute()),
        }
    except (GapscopeError, OSError) as problem:
        why = f"cannot write to {folder}: {problem.strerror}." if isinstance(problem, OSError) else problem
        say(f"GPU activity is not recorded: {why} The program runs on.")
    from_ns = origin_ns + round(after_s * _SECOND_NS)
    until_ns = NEVER_NS if for_s is None else from_ns + round(for_s * _SECOND_NS)
    if injection:
        injection["GAPSCOPE_RECORD_TIMES"] = f"{origin_ns} {from_ns} {until_ns}"
    return files, until_ns, injection


def _wait_for_children(program: Program, until_ns: int) -> None:
    if not program.wait_for_output(time.monotonic_ns() + 2 * _SECOND_NS):
        say("The program has exited, and processes that it started run on. Ctrl-C stops waiting for them.")
        program.wait_for_output(until_ns)


def _conclude(files: Files, was_injected: bool, after_s: float, diagnose: Diagnose | None) -> None:
    try:
        tally = Tally.of(files.activity) if was_injected else Tally()
        if tally.records:
            found = counted(tally.records, "kernel or copy", "kernels and copies")
            say(f"Saved the output in {files.log}, and {found} in {files.activity}.")
        elif was_injected:
            say(f"Saved the output in {files.log}. {_why_no_activity(tally, after_s)}")
        else:
            say(f"Saved the output in {files.log}.")
        if tally.dropped:
            say(f"{counted(tally.dropped, 'record')} dropped, so the GPU did more than the recording shows.")
        if tally.records and tally.problems:
            say("The recording is not whole, for the reason above.")
        elif tally.stopped < tally.started:
            say("A process was killed or could not write, so the end of its activity may be missing.")
        if diagnose:
            diagnose(files.log, files.activity if tally.records else None, files.report)
            sys.stdout.flush()
    except GapscopeError as problem:
        say(f"No diagnosis: {problem}")
    except (Exception, SystemExit) as problem:  # the exit code must stay the program's
        say(f"The diagnosis failed with {problem!r}. Run `gapscope diagnose` on the files.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or a flush at exit could fail again


def _why_no_activity(tally: Tally, after_s: float) -> str:
    if tally.problems:
        return "No GPU activity was recorded, for the reason above."
    if tally.started:
        return "The program started CUDA, but ran no kernel or copy while it was recorded."
    if after_s:
        return "The program did not use CUDA in the time that --after and --for select."
    return (
        f"No process started CUDA with {INJECTION} set. sudo, docker and systemctl do not pass it on: "
        "put `gapscope record` inside them, right before the program."
    )
