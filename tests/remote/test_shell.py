"""Hosts whose login, tools or link are awkward. No test server has SFTP."""

import shutil

import paramiko
import pytest

from gapscope.remote.ssh import shell, ssh_config
from tests.remote.logs import NOISE, daemon_lines, incompressible_lines, names_in, saved
from tests.remote.sshd import need

LOG = "rig:cuzk.log"


def pull(client, *options):
    client.fetches(LOG, "-o", "out.log", *options)
    return saved("out.log")


@pytest.mark.parametrize("name", ["bash", "zsh", "tcsh", "fish"])
def test_any_login_shell_with_a_script_that_prints(start, client, name):
    rig = start(shell=need(name))
    for script in (".bashrc", ".zshenv", ".cshrc", ".config/fish/config.fish"):
        rig.write(script, b"touch ran; echo 'TIMELINE, welcome'; printf 'no newline'\n")
    (rig.home / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish builds them
    rig.write("it's! $x.log", daemon_lines(0, 9))
    client.fetches("rig:it's! $x.log", "-o", "out.log", "--all")
    assert saved("out.log") == daemon_lines(0, 9)
    assert (rig.home / "ran").exists()


def test_a_host_with_only_busybox(start, client):
    rig = start()
    tools = "sh awk cat date dd find grep gzip head md5sum nproc readlink stat tail timeout tr wc"
    for tool in tools.split():
        (rig.bin / tool).symlink_to(need("busybox"))
    rig.stand_in("stdbuf", "exit 127")
    stamp = b"2026-03-13T10:00:00.000001Z  INFO cuzk_daemon: cuzk-daemon starting\n"
    content = stamp + incompressible_lines(1_500_000)
    rig.write("cuzk.log", stamp.replace(b"T10", b"T09") + content + NOISE)
    assert pull(client, "--since", "2026-03-13T10:00") == content
    rig.append("cuzk.log", daemon_lines(0, 9)).rename(rig.home / "moved")
    rig.append("moved", daemon_lines(9, 10)[:20])
    rig.write("cuzk.log", daemon_lines(9, 20)[20:])
    assert pull(client, "--since", "2026-03-13T10:00") == content + daemon_lines(0, 20)


def test_nothing_is_written_on_the_host(rig, client):
    def state():
        return {path: path.stat().st_mtime_ns for path in (rig.home, *rig.home.rglob("*"))}

    before = state()
    pull(client)
    assert state() == before


def test_output_past_the_window_beside_floods_on_stderr(start, client):
    flood = f"head -c {shell._WINDOW_BYTES + 2_000_000} /dev/zero >&2"
    rig = start(f'ForceCommand {flood}; eval "$SSH_ORIGINAL_COMMAND"')
    rig.stand_in("gzip", f'{flood}; exec {shutil.which("gzip")} "$@"')
    content = rig.write("cuzk.log", incompressible_lines(20_000_000)).read_bytes()
    assert pull(client) == content


def test_a_forced_tmux(start, client):
    rig = start(
        f"ForceCommand TMUX_TMPDIR=$HOME exec {need('tmux')} -f /dev/null new-session -A -s main true"
    )
    assert "starts tmux at every login" in client.fails(LOG)
    assert "forced-command" in rig.log


def test_a_proxy_that_insists_on_a_terminal(start, client):
    start('ForceCommand test -t 0 || echo "Error: Your SSH client does not support PTY"')
    assert "only an interactive terminal" in client.fails(LOG)


@pytest.mark.parametrize("command", ["internal-sftp", "cat", "echo Please login as the user ubuntu"])
def test_a_forced_command(start, client, monkeypatch, command):
    monkeypatch.setattr(shell, "_START_PATIENCE_S", 1)
    start(f"ForceCommand {command}")
    assert "ran no command" in client.fails(LOG)


def test_a_slow_host_is_not_taken_for_a_stalled_link(rig, client, monkeypatch):
    monkeypatch.setattr(ssh_config, "_ALIVE_INTERVAL_S", 0.1)
    client.set("ServerAliveCountMax 8")
    rig.stand_in("gzip", f'sleep 1; exec {shutil.which("gzip")} "$@"')
    assert pull(client) == daemon_lines(0, 100)


@pytest.mark.parametrize("tool", ["grep", "gzip"])
def test_a_tool_that_fails_partway_saves_nothing(rig, client, tool):
    rig.stand_in(tool, f'head -n 5 | {shutil.which(tool)} "$@"; echo "{tool}: memory exhausted" >&2; exit 2')
    assert "memory exhausted" in client.fails(LOG)
    assert names_in(".") == []


def test_damaged_data_is_not_saved(rig, client):
    rig.stand_in("gzip", f'{shutil.which("gzip")} "$@"; echo stray')
    assert "damaged" in client.fails(LOG)


SUDO = """
if [ "$1" = -n ]; then
    shift
    [ -z "$WANTS" ] || { echo "$REFUSAL" >&2; exit 1; }
else
    shift 2
    read -r given
    [ "$given" = "$WANTS" ] || { echo "Sorry, try again." >&2; exit 1; }
fi
cd only-for-root && exec "$@"
"""


def test_sudo(rig, client):
    assert "sudo did not work (sudo: not found)" in client.fails(LOG, "--sudo")
    rig.stand_in("sudo", SUDO)
    rig.write("only-for-root/cuzk.log", daemon_lines(5, 9))
    assert pull(client, "--sudo") == daemon_lines(5, 9)


def test_sudo_with_a_password(rig, client):
    rig.stand_in("sudo", "WANTS='s3cret $(x)' REFUSAL='sudo: a password is required'" + SUDO)
    rig.write("only-for-root/cuzk.log", daemon_lines(5, 9))
    assert "run in a terminal" in client.fails(LOG, "--sudo")
    for password, code in (("s3cret", 1), ("s3cret $(x)", 0)):
        outcome = client.on_terminal(LOG, "--sudo", "-o", "out.log", dialogue=[("sudo password", password)])
        assert outcome.code == code
        assert "s3cret" not in outcome.out
    assert saved("out.log") == daemon_lines(5, 9)


def test_sudo_rs_is_asked_for_a_password_too(rig, client):
    rig.stand_in("sudo", "WANTS=s3cret REFUSAL='sudo-rs: interactive authentication is required'" + SUDO)
    rig.write("only-for-root/cuzk.log", daemon_lines(5, 9))
    client.on_terminal(LOG, "--sudo", "-o", "out.log", dialogue=[("sudo password", "s3cret")])
    assert saved("out.log") == daemon_lines(5, 9)


def test_a_link_that_dies_as_data_is_acknowledged_counts_as_dropped(rig, client, monkeypatch):
    """Receiving also sends, to reopen the window, and can be the first to meet the dead socket."""
    content = incompressible_lines(3_000_000)
    rig.write("cuzk.log", content)
    receive, sizes = paramiko.Channel.recv, []

    def receive_until_dead(channel, size):
        if sum(sizes) > 1_000_000:
            raise EOFError
        sizes.append(len(text := receive(channel, size)))
        return text

    with monkeypatch.context() as patch:
        patch.setattr(paramiko.Channel, "recv", receive_until_dead)
        assert "dropped. Fetch again to resume" in client.fails(LOG, "-o", "out.log")
    assert pull(client) == content
