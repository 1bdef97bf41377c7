"""Time a whole diagnosis of a large log: cuzk's beside a mawk one-liner that only averages each field.

python benchmarks/diagnose.py [--megabytes 100 1000] [--recording release-pinned] [--report]
python benchmarks/diagnose.py --new-fields [--megabytes 100] [--report]
python benchmarks/diagnose.py --bellperson text json curio [--megabytes 20] [--report]
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from itertools import count, product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.adapters.bellperson.host import FORMS, START, Host, Proof, window, winning

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
DIAGNOSE = (sys.executable, "-m", "gapscope", "diagnose", "--json", "--no-partitions")
TIME_READING = """
import pathlib, sys, time
from gapscope.logs.join.assemble import read_events
began = time.perf_counter()
read_events([pathlib.Path(sys.argv[1])])
print(time.perf_counter() - began)
"""
AWK_AVERAGES = r"""
/CUZK_|_TIMING|TIMELINE/ {
    gsub(/\033\[[0-9]*m/, "")
    words = split($0, word, /[ ,]/)
    for (i = 1; i <= words; i++)
        if (split(word[i], pair, "=") == 2) { sum[pair[1]] += pair[2]; count[pair[1]]++ }
}
END { for (key in sum) print key, sum[key] / count[key] }
"""


def with_new_fields(text: str) -> str:
    """Each call gains fields in a known line, a line, a marker, an event and a Rust line: nine columns."""
    added = {
        r"CUZK_TIMING: gpu_tid=0 batch_add_ms=(\d+)": r"\g<0> chunks=\1 srs=\1MiB"
        r"\nCUZK_TIMING: gpu_tid=0 bucket_sum_ms=1.\1",
        r"CUZK_TIMING: prep_msm_ms=(\d+)": r"\g<0>\nCUZK_SCAN: zeros=\1us ones=\1 rest_bytes=\1",
        r"TIMELINE,(\d+),GPU_START,(.*)": r"\g<0>\nTIMELINE,\1,UPLOAD_DONE,\2,upload_bytes=4096",
        r"(.*GPU_TIMING )spawn_blocking prove_start(.*)spawn_to_enter_ms.*": r"\g<0>\n\1pin\2pin_ms=3",
    }
    for pattern, replacement in added.items():
        text = re.sub(pattern, replacement, text)
    return text


def write_long_run(recording: Path, target: Path, size_bytes: int, new_fields: bool = False) -> None:
    """One run of the daemon that repeats a recording, with its clocks and job ids moved on each time."""
    text = with_new_fields(recording.read_text()) if new_fields else recording.read_text()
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


def write_bellperson_run(form: str, target: Path, size_bytes: int) -> None:
    """A simulated worker at DEBUG that repeats ten overlapping C2s and two PoSts, on new sectors."""
    proofs = [*(Proof(at_s) for at_s in range(0, 2000, 200)), winning(700), window(1500)]
    host = Host(proofs)
    with target.open("w") as log:
        for lap in count():
            if log.tell() >= size_bytes:
                return
            for at_s, level, module, message, number in host.records:
                when = START + timedelta(seconds=round(at_s + lap * (host.now + 60), 3))
                # Durations that are equal to the nanosecond would be taken for repeated lines.
                text = re.sub(r"\d{5}(?=m?s$)", f"{lap:05}", message)
                text = text.replace("SectorId(", f"SectorId({lap + 1}")
                log.write(FORMS[form](when, level, module, text, number + lap * len(proofs)) + "\n")


def measure(*command: object) -> tuple[float, float, bytes]:
    """Seconds, peak resident MB and output."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output


def time_cuzk(log: Path, sizes_mb: list[int], recording: str, flags: list[object]) -> None:
    print("| Log | Calls | gapscope | mawk | Ratio | Peak memory |\n|---|---|---|---|---|---|")
    report = log.with_suffix(".html")
    for megabytes in sizes_mb:
        write_long_run(RECORDINGS / f"{recording}.log", log, megabytes * 10**6)
        seconds, peak_mb, output = measure(*DIAGNOSE, log, *flags)
        awk_seconds, _, _ = measure("mawk", AWK_AVERAGES, log)
        (run,) = json.loads(output)["runs"]
        size = f" ({report.stat().st_size / 1e6:.1f} MB report)" if report.exists() else ""
        print(
            f"| {megabytes:,} MB of {recording}{size} | {run['calls']:,} | {seconds:.1f} s "
            f"| {awk_seconds:.1f} s | {seconds / awk_seconds:.2f} | {peak_mb:,.0f} MB |"
        )


def time_new_fields(log: Path, sizes_mb: list[int], recording: str, flags: list[object]) -> None:
    """In CPU seconds, the least of three runs. The two logs have one size, so the second has fewer calls."""
    print("| Log | Calls | New columns | CPU | Ratio | Peak memory |\n|---|---|---|---|---|---|")
    for megabytes in sizes_mb:
        plain_seconds = None
        for new_fields in (False, True):
            write_long_run(RECORDINGS / f"{recording}.log", log, megabytes * 10**6, new_fields)
            seconds = math.inf
            for _ in range(3):
                before = sum(os.times()[2:4])
                _, peak_mb, output = measure(*DIAGNOSE, log, *flags)
                seconds = min(seconds, sum(os.times()[2:4]) - before)
            (run,), plain_seconds = json.loads(output)["runs"], plain_seconds or seconds
            filled = sum(field["calls"] == run["calls"] for field in run["new_fields"])
            print(
                f"| {megabytes:,} MB of {recording} | {run['calls']:,} | {filled} | {seconds:.2f} s "
                f"| {seconds / plain_seconds:.2f} | {peak_mb:,.0f} MB |"
            )


def time_bellperson(log: Path, sizes_mb: list[int], forms: list[str], flags: list[object]) -> None:
    print("| Log | Calls | gapscope | For each MB | Reading alone | Peak memory |\n|---|---|---|---|---|---|")
    for form, megabytes in product(forms, sizes_mb):
        write_bellperson_run(form, log, megabytes * 10**6)
        seconds, peak_mb, output = measure(*DIAGNOSE, log, *flags)
        _, _, reading = measure(sys.executable, "-c", TIME_READING, log)
        (run,) = json.loads(output)["runs"]
        print(
            f"| {megabytes:,} MB of bellperson's {form} | {run['calls']:,} | {seconds:.1f} s "
            f"| {seconds / megabytes:.3f} s | {float(reading):.1f} s | {peak_mb:,.0f} MB |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, nargs="+", help="default: 100 1000, or 20 for bellperson")
    parser.add_argument("--recording", default="release-pinned")
    parser.add_argument("--bellperson", nargs="+", choices=FORMS, help="time its logs, in these forms")
    parser.add_argument("--new-fields", action="store_true", help="time it with and without unknown fields")
    parser.add_argument("--report", action="store_true", help="write the HTML report too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "big.log")
        flags: list[object] = ["-o", log.with_suffix(".html")] if arguments.report else []
        if arguments.bellperson:
            time_bellperson(log, arguments.megabytes or [20], arguments.bellperson, flags)
        elif arguments.new_fields:
            time_new_fields(log, arguments.megabytes or [100], arguments.recording, flags)
        else:
            time_cuzk(log, arguments.megabytes or [100, 1000], arguments.recording, flags)


if __name__ == "__main__":
    main()
