"""ssh_config, jump hosts and proxies."""

import shutil
import socket

import pytest

from tests.remote.logs import daemon_lines, incompressible_lines, saved
from tests.remote.sshd import USER, public_line

LOG = "rig:cuzk.log"


def test_include_and_match(rig, client):
    included = client.folder / "rigs.conf"
    included.write_text(client.config.read_text().replace(f"User {USER}", ""))
    client.config.write_text(
        f"Include {client.folder}/*.conf\n"
        'Match originalhost rig exec "false"\n User nobody-here\n'
        f'Match host 127.0.0.1 exec "test %p = {rig.port}"\n User {USER}\n'
    )
    client.fetches(LOG)


def test_options_stand_in_for_an_alias(start, client):
    rig, gate = start(), start(alias="gate")
    gate.authorize(public_line(rig.client_key))
    client.config.write_text(f'UserKnownHostsFile "{client.known_hosts}"\nGlobalKnownHostsFile none\n')
    client.fetches(f"{USER}@127.0.0.1:cuzk.log", "-p", rig.port, "-i", rig.client_key)
    client.fetches(
        f"ssh://{USER}@127.0.0.1:{rig.port}/~/cuzk.log",
        "-i",
        rig.client_key,
        "-J",
        f"{USER}@127.0.0.1:{gate.port}",
    )
    assert "Accepted publickey" in gate.log
    assert saved(f"127.0.0.1-{rig.port}-cuzk.log.gz") == daemon_lines(0, 100)


def test_a_bad_or_missing_config(rig, client):
    assert "there is no ssh config file" in client.fails(LOG, "-F", "absent")
    client.set("NoSuchSetting 1")
    assert "nosuchsetting" in client.fails(LOG)


def test_without_openssh_a_plain_config_still_works(rig, client, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    client.fetches(LOG)
    client.config.write_text("Include other\n" + client.config.read_text())
    assert "Install its ssh client" in client.fails(LOG)


def test_a_jump_host_carries_more_than_a_window(start, client):
    """The window of a forwarded channel is 2 MiB."""
    gate, rig = start(alias="gate"), start()
    content = rig.write("cuzk.log", incompressible_lines(5_000_000)).read_bytes()  # 2.9 MB packed
    client.fetches(LOG, "-J", "gate", "-o", "out.log")
    assert saved("out.log") == content
    assert "Accepted publickey" in gate.log
    assert "Starting session" not in gate.log


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed", "nested"])
def test_two_jump_hosts_from_the_config(start, client, is_listed):
    rig = start()
    inner = start(f"PermitOpen 127.0.0.1:{rig.port}", alias="inner")
    outer = start(f"PermitOpen 127.0.0.1:{inner.port}", alias="outer")
    client.set(f"ProxyJump outer,{USER}@inner:{inner.port}" if is_listed else "ProxyJump inner")
    client.set(*["ProxyJump outer"] * (not is_listed), host="inner")
    client.fetches(LOG)
    assert "Accepted publickey" in outer.log


def test_faults_at_a_jump_host_say_so(start, client):
    start()
    start(alias="unknown", is_known=False)
    start("AllowTcpForwarding no", alias="shut")
    assert "at the jump host, the host key" in client.fails(LOG, "-J", "unknown")
    assert "allows TCP forwarding" in client.fails(LOG, "-J", "shut")
    client.set("ProxyJump unknown", host="shut")
    client.set("ProxyJump shut", host="unknown")
    assert "circle" in client.fails(LOG, "-J", "shut")


def test_proxy_command(start, client):
    start()
    gate = start(alias="gate")
    client.set(
        f"ProxyCommand sh -c 'head -c 200000 /dev/zero >&2; exec ssh -F {client.config} -W %h:%p gate'"
    )
    client.fetches(LOG)
    assert "Accepted publickey" in gate.log


def test_a_failing_proxy_command_is_heard_but_not_quoted(rig, client):
    client.set("ProxyCommand sh -c 'echo no route >&2' --token=hunter2")
    error = client.fails(LOG)
    assert "no route" in error
    assert "hunter2" not in error


def test_a_closed_port_and_a_silent_one(rig, client):
    client.set("ConnectTimeout 1")
    with socket.socket() as line:
        line.bind(("127.0.0.1", 0))
        assert "Connection refused" in client.fails(LOG, "-p", line.getsockname()[1])
        line.listen()
        assert "stayed silent" in client.fails(LOG, "-p", line.getsockname()[1])
