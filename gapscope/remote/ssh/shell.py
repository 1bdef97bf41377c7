"""One `sh` on the host that runs the functions of host.sh.

The login shell sees only a fixed word or two, so its dialect does not matter. Replies are set between
random marks, so text from a login script cannot get into a log.
"""

import os
import re
import secrets
import select
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files

import paramiko

from gapscope.remote.ssh.ssh_config import HostConfig
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError

Word = str | bytes | int

_WINDOW_BYTES = 8 << 20  # bounds what waits in memory, and fills a long link
_START_PATIENCE_S = 45
_PATIENCE_S = 1800  # a search of a huge log may print nothing for a long time
_STAGE_FAILED = "gapscope-stage-failed"
_COPY_BY_HAND = "copy the log by other means and run gapscope diagnose on the copy"


class CommandFailed(GapscopeError):
    def __init__(self, status: int, complaint: str) -> None:
        super().__init__(f"reading on the host failed ({complaint or f'status {status}'}). Try again.")
        self.status, self.complaint = status, complaint


class _Ended(Exception):
    """The shell closed its output, or kept silent, on a connection that still works."""


class Shell:
    def __init__(self, transport: paramiko.Transport, config: HostConfig) -> None:
        self._transport, self._config = transport, config
        self._unread = self._stderr = b""
        self._received_bytes = 0
        self._twin: Shell | None = None
        self.now_s = 0  # by the host's clock

    @property
    def received_bytes(self) -> int:
        return self._received_bytes + (self._twin.received_bytes if self._twin else 0)

    def twin(self) -> "Shell | None":
        """A second shell that is kept for the rest of the connection."""
        self._twin = self._twin or self.another()
        return self._twin

    def another(self) -> "Shell | None":
        """A new shell like this one, if the server allows another session."""
        with suppress(GapscopeError):
            shell = Shell(self._transport, self._config)
            shell._start(*self._started_with)
            return shell
        return None

    def close(self) -> None:
        with suppress(paramiko.SSHException, EOFError, OSError):
            self._channel.close()

    def start(self, sudo: bool, user: User) -> None:
        self._start("sh")
        if sudo and self.ask("id", "-u").strip() != b"0":
            self._become_root(user)
        now, *missing = self.ask("hello").decode(errors="replace").split()
        if missing:
            raise GapscopeError(f"the host has no {', '.join(missing)}. Install that, or {_COPY_BY_HAND}.")
        self.now_s = int(now)

    def ask(self, function: str, *arguments: Word, patience_s: int = _PATIENCE_S) -> bytes:
        return b"".join(self.stream(function, *arguments, patience_s=patience_s))

    def stream(self, function: str, *arguments: Word, patience_s: int = _PATIENCE_S) -> Iterator[bytes]:
        """Start a function. Its output must be read to the end, which is where a failure is raised."""
        mark = secrets.token_hex(16)
        words = (str(word) if isinstance(word, int) else os.fsdecode(word) for word in arguments)
        self._send(os.fsencode(shlex.join(["reply", mark, function, *words])) + b"\n")
        return self._reply(mark, patience_s)

    def _reply(self, mark: str, patience_s: int) -> Iterator[bytes]:
        try:
            yield from self._read_up_to(mark.encode(), patience_s)
            trailer = b"".join(self._read_up_to(mark.encode(), patience_s))
        except _Ended:
            raise GapscopeError("the shell on the host ended or hung. Fetch again to resume.") from None
        *said, status = trailer.decode(errors="replace").split("\n")
        raise_if_failed(said, status)

    def _start(self, command: str, first_line: bytes = b"") -> None:
        self._started_with = command, first_line
        self._unread = self._stderr = b""
        try:
            self._channel = self._transport.open_session(
                _WINDOW_BYTES, timeout=self._config.connect_timeout_s
            )
            self._channel.settimeout(_START_PATIENCE_S)
            deadline = threading.Timer(_START_PATIENCE_S, self._channel.close)  # exec has no timeout
            deadline.daemon = True
            deadline.start()
            try:
                self._channel.exec_command(command)
            finally:
                deadline.cancel()
        except (paramiko.SSHException, EOFError, OSError) as problem:
            raise self._no_shell("") from problem
        # In two halves, so that a proxy which echoes its input cannot seem to have run it.
        halves = secrets.token_hex(8), secrets.token_hex(8)
        script = (files("gapscope.remote") / "host.sh").read_bytes()
        self._send(first_line + script + f"printf %s%s {halves[0]} {halves[1]}\n".encode())
        greeting = b""
        try:
            for text in self._read_up_to("".join(halves).encode(), _START_PATIENCE_S):
                greeting = (greeting + text)[-1000:]
        except _Ended:
            raise self._no_shell(
                (greeting + self._unread + b"\n" + self._stderr).decode(errors="replace")
            ) from None

    def _become_root(self, user: User) -> None:
        command, password = "sudo -n sh", b""
        try:
            self.ask("sudo", "-n", "sh", "-c", ":")
        except CommandFailed as refusal:
            wants_password = re.search(
                "password|authentication is required", refusal.complaint
            )  # sudo-rs too
            if not wants_password or not user.ask or self._config.batch_mode:
                raise GapscopeError(
                    f"sudo did not work ({refusal.complaint}). Log in as root, allow this user sudo, "
                    "or run in a terminal if it wants a password."
                ) from None
            answer = user.ask(f"sudo password for {self._config.user}@{self._config.hostname}: ", True)
            # -k makes sudo read the password every time, so it can never fall through to the shell.
            command, password = "sudo -k -S sh", os.fsencode(answer) + b"\n"
            try:
                self.ask("try_sudo", answer)
            except CommandFailed:
                raise GapscopeError("sudo refused the password, or this user. Check both.") from None
        self._channel.close()
        self._start(command, password)

    def _no_shell(self, said: str) -> GapscopeError:
        if not self._transport.is_active():
            return self._dropped()
        quoted = f" ({_last_words(said)})" if said.strip() else ""
        if "tmux" in said or "open terminal failed" in said:
            return GapscopeError(
                f"the host starts tmux at every login, so it runs no command{quoted}. Turn that off "
                "(on vast.ai: touch ~/.no_auto_tmux), or start tmux only in interactive shells."
            )
        if re.search(r"\b(pty|tty|terminal)\b", said, re.IGNORECASE):
            return GapscopeError(
                f"this address gives only an interactive terminal{quoted}, as the SSH proxies of some GPU "
                "clouds do. Connect to the machine's own address and exposed TCP port instead."
            )
        return GapscopeError(
            f"the host let you in but ran no command{quoted}. It may force a command or a terminal, or wait "
            f"in a login script. Use a login for which `ssh HOST true` works, or {_COPY_BY_HAND}."
        )

    def _dropped(self) -> GapscopeError:
        return GapscopeError(f"the connection to {self._config.endpoint} dropped. Fetch again to resume.")

    def _send(self, text: bytes) -> None:
        try:
            self._channel.sendall(text)
        except (paramiko.SSHException, EOFError, OSError):
            return  # reading then tells why, with whatever the host said first

    def _read_up_to(self, mark: bytes, patience_s: int) -> Iterator[bytes]:
        while (found := self._unread.find(mark)) < 0:
            # Only what may be the start of the mark is held back, and a mark has no newline.
            kept = max(len(self._unread) - len(mark), self._unread.rfind(b"\n", -len(mark)) + 1)
            text, self._unread = self._unread[:kept], self._unread[kept:]
            if text:
                yield text
            try:
                self._unread += self._receive(patience_s)
            except (paramiko.SSHException, EOFError, OSError) as problem:  # receiving sends window updates
                raise self._dropped() from problem
        text, self._unread = self._unread[:found], self._unread[found + len(mark) :]
        yield text

    def _receive(self, patience_s: int) -> bytes:
        channel, started = self._channel, time.monotonic()
        while time.monotonic() - started < patience_s:
            has_ended = channel.eof_received or channel.closed
            if channel.recv_stderr_ready():  # unread, it would use up the window that stdout shares
                self._stderr = (self._stderr + channel.recv_stderr(_WINDOW_BYTES))[-1000:]
            if channel.recv_ready():
                text = channel.recv(_WINDOW_BYTES)
                self._received_bytes += len(text)
                return text
            if has_ended:
                break
            if not select.select([channel], [], [], min(patience_s, self._config.alive_interval_s))[0]:
                self._check_alive()
        self._check_alive()
        raise _Ended

    def _check_alive(self) -> None:
        """Tells a host that is busy searching from a connection that is dead."""
        limit_s = self._config.alive_interval_s * self._config.alive_count
        probe = threading.Thread(target=self._probe, daemon=True)
        probe.start()
        probe.join(limit_s)
        if probe.is_alive() and not self._channel.recv_ready():
            raise GapscopeError(
                f"the connection to {self._config.endpoint} stalled: no answer for {limit_s} s. "
                "Fetch again to resume."
            )
        if not self._transport.is_active():
            raise self._dropped()

    def _probe(self) -> None:
        try:
            self._transport.global_request("keepalive@openssh.com", wait=True)
        except (paramiko.SSHException, EOFError, OSError):
            self._transport.close()


def raise_if_failed(said: list[str], status: str) -> None:
    """`said` is the last lines of a function's stderr."""
    if status != "0" or _STAGE_FAILED in said:
        complaint = _last_words("\n".join(said).replace(_STAGE_FAILED, ""))
        raise CommandFailed(int(status) if status.isdecimal() else 1, complaint)


def _last_words(said: str) -> str:
    return said.strip().rpartition("\n")[2].strip()[-200:]
