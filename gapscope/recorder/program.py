"""Running the program as if gapscope were not there: its output, its signals and its exit code."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

NEVER_NS = 2**63
_FORWARDED_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
_SI_KERNEL = 0x80
_TEE = Path(__file__).with_name("tee.py")


class Program:
    """Starts when it is made. Raises OSError if the command cannot be run."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], log: Path | None, log_until_ns: int
    ) -> None:
        self.exit_code: int | None = None
        self._signals = {signal.Signals[name] for name in (*_FORWARDED_SIGNALS, "SIGCHLD")}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # were it ignored, the exit code would be lost
        # The tee inherits this, so a signal to a whole service leaves it to take the program's last lines.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        # One pipe for both streams, because the analysis depends on the order of their lines.
        reading, writing = os.pipe()
        self._tee = subprocess.Popen(
            [sys.executable, "-I", "-S", _TEE, log or "", str(log_until_ns)],
            stdin=reading,
            start_new_session=True,  # so that it outlives a kill of our process group
        )
        os.close(reading)
        try:
            self._pid = os.posix_spawnp(
                command[0],
                list(command),
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)],
                setsigmask=self._mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
            )
        except OSError:
            self.release_signals()
            raise
        finally:
            os.close(writing)

    def wait(self, until_ns: int = NEVER_NS) -> bool:
        """Pass signals on until the program exits, which returns True, or until that time."""
        while self.exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self.exit_code = code if code >= 0 else 128 - code
            elif time.monotonic_ns() >= until_ns:
                return False
            elif (received := self._next_signal(until_ns)) and _needs_forwarding(received):
                with suppress(PermissionError):
                    os.kill(self._pid, received.si_signo)
        return True

    def wait_for_output(self, until_ns: int = NEVER_NS) -> bool:
        """Processes that the program started may print after it exits. A signal ends the wait too."""
        while self._tee.poll() is None:
            if time.monotonic_ns() >= until_ns:
                return False
            if self._next_signal(until_ns):
                break
        return True

    def release_signals(self) -> None:
        """From here on a signal is gapscope's own. Those that were meant for the program are forgotten."""
        while signal.sigtimedwait(self._signals, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _next_signal(self, until_ns: int) -> signal.struct_siginfo | None:
        received = signal.sigtimedwait(self._signals, min(max(until_ns - time.monotonic_ns(), 0) / 1e9, 1))
        return received if received and received.si_signo != signal.SIGCHLD else None


def _needs_forwarding(received: signal.struct_siginfo) -> bool:
    """A terminal sends Ctrl-C to the program too, and a second one often means "quit at once".

    A hang-up goes to the session's leader alone.
    """
    if received.si_code != _SI_KERNEL:
        return True
    return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
