import os
import secrets
import shutil
from contextlib import ExitStack, closing

import pytest

from gapscope.remote import discover
from tests.remote import sshd
from tests.remote.client import Client
from tests.remote.logs import daemon_lines
from tests.remote.relay import Relay


@pytest.fixture
def need():
    """The path of a program that a test depends on. CI must have it; elsewhere the test is skipped."""

    def need(program, package=None, found=None):
        if not (path := found or shutil.which(program)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the package {package or program}")
        return path

    return need


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_server(need, cleanup):
    """Makes servers, not yet started, each with a short log in ~/cuzk.log."""
    need("sshd", "openssh-server", sshd.SSHD)
    need("libnss_wrapper.so", "libnss-wrapper", sshd.NSS_WRAPPER)
    cleanup.callback(os.umask, os.umask(0o022))

    def new_server():
        server = cleanup.enter_context(closing(sshd.Server()))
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
    monkeypatch.setattr(discover, "PROCESS_NAMES", f"cuzk-{secrets.token_hex(4)}")
    return Client(tmp_path / "ssh", capsys)


@pytest.fixture
def start(new_server, client):
    """Starts a server with these sshd settings, which the client knows as `rig` or another alias."""

    def start(*settings, alias="rig", is_known=True, shell="/bin/sh"):
        server = new_server().start(*settings, shell=shell)
        client.add(server, alias, is_known)
        return server

    return start


@pytest.fixture
def rig(start):
    return start()


@pytest.fixture
def relay(rig, client, cleanup):
    """The client reaches `rig` through it."""
    relay = cleanup.enter_context(closing(Relay(rig.port)))
    client.set(f"Port {relay.port}")
    client.known_hosts.write_text(f"[127.0.0.1]:{relay.port} {rig.host_public}\n")
    return relay
