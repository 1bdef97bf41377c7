"""Scripts that answer as journalctl, docker and nvidia-smi do, from files in the server's home."""

from datetime import UTC, datetime

START_S = 1_773_396_000  # 2026-03-13T10:00:00Z

# ~/journal/UNIT holds "seconds<TAB>line". A cursor is a line number.
JOURNALCTL = r"""
since=0 after=0
for word; do
    case $word in
    --unit=*) unit=${word#*=} ;;
    --since=@*) since=${word#*@} ;;
    --after-cursor=*) after=${word#*;i=} ;;
    --show-cursor) show=1 ;;
    --no-pager | --quiet | --all | --utc | --output=short-iso-precise | --lines=*) ;;
    *) echo "journalctl: unrecognized option '$word'" >&2; exit 1 ;;
    esac
done
[ -f "$HOME/journal/$unit" ] || exit 0
awk -F '\t' -v since="$since" -v after="$after" -v show="$show" '
    NR > after && $1 >= since { print $2; last = NR }
    END { if (last && show) print "-- cursor: s=ab12;i=" last }' <"$HOME/journal/$unit"
"""

# ~/docker/NAME holds the same. Its lines come out on stderr, as most of the daemon's do.
DOCKER = r"""
[ "$1" = ps ] && exec ls "$HOME/docker"
since=0 most=all
while [ "$1" != -- ]; do
    case $1 in
    --since) since=$2 ;;
    --tail) most=$2 ;;
    esac
    shift
done
[ -f "$HOME/docker/$2" ] || { echo "Error response from daemon: No such container: $2" >&2; exit 1; }
[ "$most" = 0 ] && exit 0
awk -F '\t' -v since="$since" '$1 >= since { print $2 | "cat >&2" }' <"$HOME/docker/$2"
"""

NVIDIA_SMI = """
echo '0, NVIDIA GeForce RTX 4090, 24564, 4, 1, 16, 8, GPU-8f3c, 00000000:3B:00.0'
echo '1, GRID A100, 40C, 40960, [N/A], [N/A], [Not Supported], [N/A], [N/A], [N/A]'
"""


def add_to_journal(server, text, at_s=START_S, unit="cuzk"):
    """Returns the lines as journalctl prints them."""
    server.stand_in("journalctl", JOURNALCTL)
    return _add(server, f"journal/{unit}", text, at_s, "%Y-%m-%dT%H:%M:%S.%f+0000 rig cuzk[42]: ")


def add_to_container(server, text, at_s=START_S, name="prover"):
    server.stand_in("docker", DOCKER)
    return _add(server, f"docker/{name}", text, at_s, "%Y-%m-%dT%H:%M:%S.%f000Z ")


def _add(server, store, text, at_s, prefix):
    """`at_s` is the time of every line, or a function of its number."""
    times_s = [at_s(number) if callable(at_s) else at_s for number in range(text.count(b"\n"))]
    lines = [
        datetime.fromtimestamp(time_s, UTC).strftime(prefix).encode() + line
        for time_s, line in zip(times_s, text.splitlines(keepends=True), strict=True)
    ]
    server.append(store, b"".join(b"%d\t%s" % entry for entry in zip(times_s, lines, strict=True)))
    return b"".join(lines)
