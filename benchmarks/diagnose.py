"""Time a whole diagnosis of a large log beside a mawk one-liner that only averages each field.

python benchmarks/diagnose.py [--megabytes 100 1000] [--recording release-pinned] [--report]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
AWK_AVERAGES = r"""
/CUZK_|_TIMING|TIMELINE/ {
    gsub(/\033\[[0-9]*m/, "")
    words = split($0, word, /[ ,]/)
    for (i = 1; i <= words; i++)
        if (split(word[i], pair, "=") == 2) { sum[pair[1]] += pair[2]; count[pair[1]]++ }
}
END { for (key in sum) print key, sum[key] / count[key] }
"""


def write_long_run(recording: Path, target: Path, size_bytes: int) -> None:
    """One run of the daemon that repeats a recording, with its clocks and job ids moved on each time."""
    text = recording.read_text()
    startup, marker, rest = text.partition("TIMELINE")
    body = (marker + rest).replace("{", "{{").replace("}", "}}")
    period_s = max(map(int, re.findall(r"TIMELINE,(\d+)", body))) // 1000 + 1
    slots: dict[tuple[str, str], int] = {}

    def slot(match: re.Match[str]) -> str:
        return f"{{{slots.setdefault((match.lastgroup or '', match[0]), len(slots))}}}"

    template = re.sub(
        r"(?P<ms>(?<=TIMELINE,)\d+)|(?P<job>(?<=porep-1000-)\d+)|(?P<time>\d{4}-\S{5}T[\d:]{8})", slot, body
    )

    def moved(kind: str, value: str, lap: int) -> object:
        if kind == "time":
            return (datetime.fromisoformat(value) + timedelta(seconds=lap * period_s)).isoformat()
        return int(value) + lap * (period_s * 1000 if kind == "ms" else 1000)

    with target.open("w") as log:
        log.write(startup)
        for lap in range(size_bytes // len(text)):
            log.write(template.format(*(moved(kind, value, lap) for kind, value in slots)))


def measure(*command: object) -> tuple[float, float, bytes]:
    """Seconds, peak resident MB and output."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--recording", default="release-pinned")
    parser.add_argument("--report", action="store_true", help="write the HTML report too")
    arguments = parser.parse_args()
    print("| Log | Calls | gapscope | mawk | Ratio | Peak memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        log, report = Path(folder, "big.log"), Path(folder, "big.html")
        for megabytes in arguments.megabytes:
            write_long_run(RECORDINGS / f"{arguments.recording}.log", log, megabytes * 10**6)
            flags = ["--json", "--no-partitions", *(["-o", report] if arguments.report else [])]
            seconds, peak_mb, output = measure(sys.executable, "-m", "gapscope", "diagnose", log, *flags)
            awk_seconds, _, _ = measure("mawk", AWK_AVERAGES, log)
            (run,) = json.loads(output)["runs"]
            size = f" ({report.stat().st_size / 1e6:.1f} MB report)" if arguments.report else ""
            print(
                f"| {megabytes:,} MB of {arguments.recording}{size} | {run['calls']:,} | {seconds:.1f} s "
                f"| {awk_seconds:.1f} s | {seconds / awk_seconds:.2f} | {peak_mb:,.0f} MB |"
            )


if __name__ == "__main__":
    main()
