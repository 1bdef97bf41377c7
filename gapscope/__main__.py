"""The program's entry. It imports little, so that Ctrl-C is handled from the start."""

import atexit
import gc
import os
import signal
import sys


def _tune_process() -> None:
    """Settings for gapscope's own process. A program that imports gapscope keeps its own."""
    # Start-up and a long log make many objects and few cycles, so most collections would find nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or Python searches every library's objects for cycles as it exits
    if "record" in sys.argv[1:2]:  # whose program must get the environment as it was
        return
    # Or polars holds on to freed memory for over a second, which on a long log adds to the peak.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    # Or numpy starts a thread on each core, and each spins while it waits for matrices that never come.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main() -> None:
    _tune_process()
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from gapscope import cli

        cli.main()
    except BaseException as problem:
        # A library that is interrupted while it loads may raise an error of its own instead.
        is_handled = isinstance(problem, SystemExit) and problem.code != 130
        if is_handled or not (was_interrupted or isinstance(problem, KeyboardInterrupt)):
            raise
        print("gapscope: interrupted.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
