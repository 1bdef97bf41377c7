import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from functools import cache

import pytest

from gapscope.evidence.hostfacts import HostFacts
from gapscope.remote import host
from gapscope.remote.pull import config, discover, facts, listing
from gapscope.remote.ssh.connection import Connector
from tests.remote import sshd
from tests.remote.client import Client
from tests.remote.logs import daemon_lines
from tests.remote.relay import Relay
from tests.remote.sshd import AS_ACCOUNT, GID, UID, need


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def has_sshd():
    need("sshd", "openssh-server", sshd.SSHD)
    need("libnss_wrapper.so", "libnss-wrapper", sshd.NSS_WRAPPER)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.fixture
def new_server(has_sshd, cleanup):
    """Makes servers, not yet started, each with a short log in ~/cuzk.log."""

    def new_server(host_key_seed=None):
        server = cleanup.enter_context(closing(sshd.Server(host_key_seed)))
        server.write("cuzk.log", daemon_lines(0, 100))
        return server

    return new_server


@pytest.fixture
def client(tmp_path, monkeypatch, capsys):
    """Works in an empty folder, and sees nothing of the real home, agent or daemons."""
    for name in ("ssh", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "ssh"))
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdin", None)
    for name in ("SSH_AUTH_SOCK", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(discover, "USUAL_FILES", ("usual/cuzk-daemon.log", "usual/entrypoint.log"))
    monkeypatch.setattr(discover, "OTHER_PROCESS_NAMES", f"lotus-{secrets.token_hex(4)}")
    monkeypatch.setattr(discover, "PROCESS_NAMES", f"cuzk-{secrets.token_hex(4)}")
    monkeypatch.setattr(listing, "LOGROTATE_CONFIGS", ("logrotate.conf", "logrotate.d/*"))
    monkeypatch.setattr(config, "DEFAULT_PATH", "default/cuzk.toml")
    monkeypatch.setattr(facts, "CGROUP_FOLDER", "cgroup")
    return Client(tmp_path / "ssh", capsys)


@pytest.fixture
def start(new_server, client):
    """Starts a server with these sshd settings, which the client knows as `rig` or another alias."""

    def start(*settings, alias="rig", is_known=True, shell="/bin/sh"):
        server = new_server().start(*settings, shell=shell)
        client.add(server, alias, is_known)
        return server

    return start


@pytest.fixture(scope="module")
def shared(has_sshd):
    """A server, and a function that connects to it once."""
    with closing(sshd.Server().start("MaxSessions 100")) as server, ExitStack() as cleanup:
        transports = []

        def connect_once(connect):
            if not (transports and transports[-1].is_active()):
                transports.append(cleanup.enter_context(connect()))
            return transports[-1]

        yield server, connect_once


@pytest.fixture
def rig(request, client, monkeypatch):
    """A server of the test's own, unless its module sets SHARES_A_LOGIN.

    Logging in is most of a small fetch's time, so tests of what follows it share a connection.
    """
    if not getattr(request.module, "SHARES_A_LOGIN", False):
        return request.getfixturevalue("start")()
    (server, connect_once), connect = request.getfixturevalue("shared"), Connector.connect

    @contextmanager
    def reuse(connector, config):
        if config.port != server.port:
            with connect(connector, config) as transport:
                yield transport
            return
        transport = connect_once(lambda: connect(connector, config))
        try:
            yield transport
        finally:
            for channel in transport._channels.values():
                channel.close()

    resolve = host.resolve
    resolve_once = cache(lambda config_text, *arguments: resolve(*arguments))
    monkeypatch.setattr(
        host, "resolve", lambda *arguments: resolve_once(client.config.read_text(), *arguments)
    )
    monkeypatch.setattr(Connector, "connect", reuse)
    server.reset()
    server.write("cuzk.log", daemon_lines(0, 100))
    client.add(server)
    return server


@pytest.fixture
def without_facts(monkeypatch):
    """For tests of the log alone. Asking about the GPUs starts several processes in every fetch."""
    monkeypatch.setattr(host, "ask_facts", lambda shell, name, *_: HostFacts(name))


@pytest.fixture
def relay(rig, client, cleanup):
    """The client reaches `rig` through it."""
    relay = cleanup.enter_context(closing(Relay(rig.port)))
    client.set(f"Port {relay.port}")
    client.known_hosts.write_text(f"[127.0.0.1]:{relay.port} {rig.host_public}\n")
    return relay


@pytest.fixture
def run_daemon(rig, cleanup):
    """Starts an idle process under the daemon's name, with these redirections, as the server's account.

    It returns a function that kills it.
    """

    def kill(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run_daemon(redirections, name=None, arguments="", **environment):
        (rig.home / "started").unlink(missing_ok=True)
        shutil.copy("/bin/sh", program := rig.bin / (name or discover.PROCESS_NAMES))
        rig.write("idle", b": >started; read never")
        command = f"{program} idle {arguments} {redirections}"
        for log in rig.home.glob("*.log"):
            os.chown(log, UID, GID)
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=rig.home,
            env={"PATH": os.defpath, **environment},
            stdin=subprocess.PIPE,
            start_new_session=True,
            **AS_ACCOUNT,
        )
        cleanup.enter_context(process)
        cleanup.callback(kill, process)
        while not (rig.home / "started").exists():
            assert process.poll() is None
            time.sleep(0.01)
        return lambda: kill(process)

    return run_daemon
