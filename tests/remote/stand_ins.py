"""The real journalctl on files in the server's home, and scripts that answer as docker and nvidia-smi do."""

import shutil
import struct
import subprocess
from datetime import UTC, datetime

from tests.remote.sshd import need

START_S = 1_773_396_000  # 2026-03-13T10:00:00Z

# ~/docker/NAME holds "seconds<TAB>line". Its lines come out on stderr, as most of the daemon's do.
DOCKER = r"""
[ "$1" = ps ] && exec ls "$HOME/docker"
[ "$1" = inspect ] && exec cat "$HOME/container-runs"
since=0 until=9999999999 most=all
while [ "$1" != -- ]; do
    case $1 in
    --since) since=$2 ;;
    --until) until=$2 ;;
    --tail) most=$2 ;;
    esac
    shift
done
[ -f "$HOME/docker/$2" ] || { echo "Error response from daemon: No such container: $2" >&2; exit 1; }
[ "$most" = all ] && most=+1
tail -n "$most" <"$HOME/docker/$2" |
    awk -F '\t' -v since="$since" -v until="$until" '$1 >= since && $1 <= until { print $2 | "cat >&2" }'
"""

NVIDIA_SMI = """
echo '0, NVIDIA GeForce RTX 4090, 24564, 4, 1, 16, 8, GPU-8f3c, 00000000:3B:00.0'
echo '1, GRID A100, 40C, 40960, [N/A], [N/A], [Not Supported], [N/A], [N/A], [N/A]'
"""


def refusing_fields(*unknown):
    """The start of a script that refuses a query for any of these fields, as nvidia-smi 580 does."""
    return f"""for field in $(echo "${{1#--query-gpu=}}" | tr , ' '); do
        case " {" ".join(unknown)} " in
        *" $field "*) printf 'Field "%s" is not a valid field to query.\\n\\n' "$field"; exit 2 ;;
        esac
    done"""


def add_to_journal(server, text, at_s=START_S, unit="cuzk"):
    """Adds to ~/journal/system.journal. Returns the lines as journalctl prints them."""
    writer = need("systemd-journal-remote", found=shutil.which("systemd-journal-remote", path="/lib/systemd"))
    journalctl, file = need("journalctl", "systemd"), server.home / "journal" / "system.journal"
    server.stand_in("journalctl", f'exec {journalctl} --directory="$HOME/journal" "$@"')
    file.parent.mkdir(exist_ok=True)
    escaped = "".join(each if each.isalnum() or each == "-" else f"\\x{ord(each):02x}" for each in unit)
    entries = []
    for time_s, line in _timed(text, at_s):
        server.uptime_us += 1
        fields = (
            f"__REALTIME_TIMESTAMP={time_s * 10**6} __MONOTONIC_TIMESTAMP={server.uptime_us} "
            f"_BOOT_ID={'b' * 32} _HOSTNAME=rig _PID=42 SYSLOG_IDENTIFIER=cuzk "
            f"_SYSTEMD_UNIT={escaped}.service MESSAGE "
        )
        entries.append(fields.replace(" ", "\n").encode() + struct.pack("<Q", len(line) - 1) + line + b"\n")
    (export := server.root / "export").write_bytes(b"".join(entries))
    subprocess.run([writer, "--compress=no", "-o", file, export], check=True, capture_output=True)
    file.chmod(0o644)
    shown = ["--quiet", "--all", "--utc", "--output=short-iso-precise", f"--lines={len(entries)}"]
    return subprocess.check_output([journalctl, "--file", file, *shown])


def vacuum_journal(server):
    """Archives the journal file, as journald does with a full one, and has journalctl delete it."""
    file = server.home / "journal" / "system.journal"
    file.rename(file.with_name(f"system@{'a' * 32}-{1:016x}-{1:016x}.journal"))
    subprocess.run(["journalctl", "--directory", file.parent, "--vacuum-size=1"], capture_output=True)
    assert not list(file.parent.iterdir())


def rotate_container(server, name="prover"):
    """Docker drops a container's oldest lines once its log outgrows max-size and max-file."""
    server.write(f"docker/{name}", b"")


def add_to_container(server, text, at_s=START_S, name="prover"):
    server.stand_in("docker", DOCKER)
    stamped = [
        (time_s, datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode() + line)
        for time_s, line in _timed(text, at_s)
    ]
    server.append(f"docker/{name}", b"".join(b"%d\t%s" % entry for entry in stamped))
    return b"".join(line for _, line in stamped)


def _timed(text, at_s):
    """`at_s` is the time of every line, or a function of its number."""
    lines = text.splitlines(keepends=True)
    return [(at_s(number) if callable(at_s) else at_s, line) for number, line in enumerate(lines)]
