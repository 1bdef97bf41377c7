"""Reaching a host the way ssh would: directly, through a ProxyCommand, or over jump hosts."""

import logging
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import paramiko

from gapscope.remote.request import SshOptions
from gapscope.remote.ssh.known_hosts import KnownHosts
from gapscope.remote.ssh.login import Login
from gapscope.remote.ssh.ssh_config import HostConfig, resolve
from gapscope.remote.target import parse_jump
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError

_MOST_JUMPS = 10

# Without a handler, paramiko's thread prints a traceback for each fault that is reported here in a line.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _Transport(paramiko.Transport):
    known_hosts: KnownHosts

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self.known_hosts.preferred(tuple(super().preferred_keys))


@dataclass(frozen=True)
class Connector:
    options: SshOptions
    user: User
    note: Callable[[str], None]

    @contextmanager
    def connect(self, config: HostConfig) -> Iterator[paramiko.Transport]:
        with ExitStack() as cleanup:
            via = None
            for hop in self._jump_hosts(config):
                try:
                    via = self._log_in(hop, via, (), cleanup)
                except GapscopeError as problem:
                    raise GapscopeError(f"at the jump host, {problem}") from problem
            yield self._log_in(config, via, self.options.identities, cleanup)

    def _jump_hosts(self, config: HostConfig) -> list[HostConfig]:
        """Nearest first. As in ssh, only the first of a list follows a proxy setting of its own."""
        hops: list[HostConfig] = []
        while config.proxy_jump:
            if len(hops) == _MOST_JUMPS:
                raise GapscopeError("ProxyJump leads in a circle. Set ProxyJump none for the jump host.")
            earlier, _, last = config.proxy_jump.rpartition(",")
            config = resolve(parse_jump(last), SshOptions(jump=earlier or None, config=self.options.config))
            hops.insert(0, replace(config, identity_files=(*config.identity_files, *self.options.identities)))
        return hops

    def _log_in(
        self, config: HostConfig, via: paramiko.Transport | None, named: tuple[Path, ...], cleanup: ExitStack
    ) -> paramiko.Transport:
        return Login(lambda: self._dial(config, via, cleanup), config, named, self.user).run()

    def _dial(self, config: HostConfig, via: paramiko.Transport | None, cleanup: ExitStack) -> _Transport:
        """A connection whose host key has been checked, so that nothing secret goes to a stranger."""
        known_hosts = KnownHosts(config)
        proxy_stderr = None
        line: socket.socket | paramiko.Channel
        if via:
            line = _forward(via, config)
        elif config.proxy_command:
            proxy_stderr = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            line = cleanup.enter_context(_proxy(config.proxy_command, proxy_stderr))
        else:
            line = cleanup.enter_context(_socket(config))
        transport = _Transport(line)
        cleanup.callback(transport.close)
        transport.known_hosts = known_hosts
        transport.banner_timeout = transport.handshake_timeout = config.connect_timeout_s
        transport.auth_timeout = config.connect_timeout_s + config.alive_interval_s * config.alive_count
        try:
            transport.start_client(timeout=2 * config.connect_timeout_s)
            key = transport.get_remote_server_key()
        except (paramiko.SSHException, EOFError, OSError) as problem:
            raise GapscopeError(_why_no_handshake(config, problem, proxy_stderr)) from problem
        if note := known_hosts.verify(key, self.user, self.options.accept_new):
            self.note(note)
        return transport


def _socket(config: HostConfig) -> socket.socket:
    try:
        line = socket.create_connection((config.hostname, config.port), config.connect_timeout_s)
    except (socket.gaierror, UnicodeError) as problem:
        raise GapscopeError(f"cannot find the host {config.hostname}. Check its name.") from problem
    except OSError as problem:
        raise GapscopeError(
            f"cannot connect to {config.endpoint}: {problem.strerror or problem}. "
            "Check that the host is up, and give its SSH port with -p."
        ) from problem
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return line


def _forward(via: paramiko.Transport, config: HostConfig) -> paramiko.Channel:
    destination, origin = (config.hostname, config.port), ("127.0.0.1", 0)
    try:
        return via.open_channel("direct-tcpip", destination, origin, timeout=config.connect_timeout_s)
    except (paramiko.SSHException, EOFError, OSError) as problem:
        raise GapscopeError(
            f"the jump host cannot reach {config.endpoint}: {getattr(problem, 'text', problem)}. "
            "Check the address as the jump host sees it, and that it allows TCP forwarding."
        ) from problem


@contextmanager
def _proxy(command: str, stderr: IO[bytes]) -> Iterator[socket.socket]:
    """paramiko's ProxyCommand uses no shell, spins when the program ends, and blocks if it fills stderr."""
    ours, theirs = socket.socketpair()
    shell = os.environ.get("SHELL", "")
    words = [shell if os.access(shell, os.X_OK) else "/bin/sh", "-c", f"exec {command}"]
    with theirs:
        process = subprocess.Popen(words, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=stderr)
    try:
        with ours:
            yield ours
    finally:
        process.terminate()
        try:
            process.wait(timeout=2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _why_no_handshake(config: HostConfig, problem: Exception, proxy_stderr: IO[bytes] | None) -> str:
    if isinstance(problem, paramiko.ssh_exception.IncompatiblePeer):
        return f"{config.endpoint} shares no algorithm with paramiko ({problem}). Upgrade one of the two."
    if proxy_stderr:  # the command itself may hold a token, so it is not quoted
        proxy_stderr.seek(max(0, proxy_stderr.seek(0, os.SEEK_END) - 300))
        said = proxy_stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the ProxyCommand gave no SSH connection ({said or 'it said nothing'}). Try it with ssh."
    return (
        f"{config.endpoint} hung up or stayed silent before the SSH handshake ended. "
        "Check that this is its SSH port, and try again."
    )
