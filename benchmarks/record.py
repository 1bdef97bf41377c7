"""`gapscope record` on a real GPU: what it records, what it loses and what it costs.

python benchmarks/record.py [plain] [prover] [--pairs 4] [--keep DIR]

Needs nvcc, g++ and gapscope's cuda12 or cuda13 extra. Exits 1 if a target is missed.
"""

import argparse
import csv
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

from gapscope.groth16.calibration import busy_ns
from gapscope.recorder.files import Activity, read_activities
from gapscope.recorder.library import cupti_libraries

GAPSCOPE = [sys.executable, "-m", "gapscope"]
MAX_OVERHEAD_PERCENT, MAX_ERROR_POINTS, MAX_LOSS_S = 2, 1, 1
REFUSAL = 'extern "C" int cuptiActivityRegisterTimestampCallback(void *) { return 27; }'  # NOT_SUPPORTED
missed = []


def check(holds, text):
    print(f"{'ok   ' if holds else 'SHORT'} {text}", flush=True)
    if not holds:
        missed.append(text)


def run(*command, env=None):
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=300)


def record(folder, *command, flags=(), env=None):
    """The finished process, and its records in Unix time."""
    done = run(*GAPSCOPE, "record", "--no-report", "-o", folder, *flags, "--", *command, env=env)
    header, *rows = (line.split("\t") for line in (folder / "run.activity").read_text().splitlines())
    for fault in (row for row in rows if row[0] in ("#problem", "#dropped")):
        check(False, " ".join(fault))
    return done, list(read_activities(folder / "run.activity", int(header[2])))


def printed(done):
    if not (fields := re.findall(r"(\w+)=([\d.]+)", done.stdout)):
        sys.exit(f"the program failed: {done.stdout}{done.stderr}")
    return {key: float(value) for key, value in fields}


def kernels(records):
    return [each for each in records if each.kind == "kernel"]


def overhead(pairs):
    """From (alone, recorded) times: the median excess in percent, and a sentence."""
    excess = [100 * (recorded / alone - 1) for alone, recorded in pairs]
    median = statistics.median(excess)
    return median, f"{median:+.2f}% (median of {len(excess)} pairs, {min(excess):+.2f} to {max(excess):+.2f})"


def without_callback(folder):
    """An environment whose CUPTI is the real one, except that it refuses the timestamp callback."""
    real, wrapper = cupti_libraries()[0], folder / "refusing.so"
    linking = ["-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"]
    command = ["g++", "-shared", "-fPIC", *linking, "-x", "c++", "-", "-o", wrapper]
    subprocess.run(command, input=REFUSAL, text=True, check=True)
    return {**os.environ, "GAPSCOPE_CUPTI": str(wrapper.absolute())}


def check_accuracy(folder, program, env):
    done, records = record(folder, program, 20, 2000, "copies", env=env)
    fields, found = printed(done), Counter((each.kind, each.host_memory) for each in records)
    copies = [("h2d", "pageable"), ("h2d", "pinned"), ("d2d", ""), ("memset", ""), ("d2h", "pinned")]
    check(found == {("kernel", ""): 200} | dict.fromkeys(copies, 20), f"every record is there: {dict(found)}")
    error_s = busy_ns(kernels(records)) / 1e9 - 200 * 0.002
    error_points = 100 * error_s / (fields["end_s"] - fields["start_s"])
    check(abs(error_points) < MAX_ERROR_POINTS, f"kernel time is {error_points:+.2f} points from the known")
    early_ms = 1000 * fields["end_s"] - max(each.end_ns for each in records) / 1e6
    check(abs(early_ms) < 1, f"the last kernel ends {early_ms:.3f} ms before the program's clock says")


def plain(folder):
    program = folder / "plain"
    subprocess.run(["nvcc", "-O2", Path(__file__).with_suffix(".cu"), "-o", program], check=True)

    for name, env in (("with", None), ("without", without_callback(folder))):
        print(f"      {name} CUPTI's timestamp callback:", flush=True)
        check_accuracy(folder / f"copies-{name}", program, env)

    for rounds, kernel_us in ((1500, 100), (30, 5000), (4, 100_000)):
        done, records = record(folder / f"kill-{kernel_us}", program, rounds, kernel_us, "kill")
        fields = printed(done)
        lost_s = fields["end_s"] - max((each.end_ns / 1e9 for each in records), default=fields["start_s"])
        text = f"SIGKILL amid {kernel_us} us kernels loses {lost_s:.2f} s, and exits {done.returncode}"
        check(lost_s < MAX_LOSS_S and done.returncode == 137, text)

    done, records = record(folder / "bounded", program, 250, 2000, flags=("--after", "3s", "--for", "1s"))
    held_s = busy_ns(records) / 1e9
    check(done.returncode == 0 and abs(held_s - 1) < 0.2, f"--after 3s --for 1s holds {held_s:.2f} s of work")

    for rounds, kernel_us in ((100, 1000), (4000, 20)):
        pairs = []
        for pair in range(2):
            done, records = record(folder / f"cost-{kernel_us}-{pair}", program, rounds, kernel_us)
            times = [printed(run(program, rounds, kernel_us)), printed(done)]
            pairs.append([each["end_s"] - each["start_s"] for each in times])
        excess, text = overhead(pairs)
        is_whole, is_like_a_prover = len(records) == 10 * rounds, kernel_us >= 1000
        holds = is_whole and (excess < MAX_OVERHEAD_PERCENT or not is_like_a_prover)
        check(holds, f"{len(records)} kernels of {kernel_us} us, end to end: overhead {text}")


def window_ns(log):
    """From the first GPU_START to the last GPU_END, on the log's clock, and that clock's zero."""
    text = log.read_text()
    times = [int(ms) * 10**6 for ms in re.findall(r"^TIMELINE,(\d+),GPU_(?:START|END),", text, re.M)]
    origin = datetime.fromisoformat(re.search(r"(\S+) .*starting cuzk engine", text)[1])
    return min(times), max(times), round(origin.timestamp() * 1e9)


def prover(folder, pairs):
    def prove(name, recorder):
        flags = ["--no-report", "--partitions", 20, "--log-domain", 23, "--recorder", recorder]
        return [*GAPSCOPE, "prove", *flags, "--device", "cuda", "-o", folder / name]

    if (done := run(*prove("own", "cupti"))).returncode:
        sys.exit(f"the prover failed: {done.stderr}")
    with gzip.open(folder / "own/run.gpu.csv.gz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "kernel"]
    own = [Activity(int(row["start_us"]) * 1000, int(row["end_us"]) * 1000, "", "", 0, "") for row in rows]
    times, errors, counts = [], [], set()
    for pair in range(pairs):
        took_ns = {}
        for side in ("recorded", "alone") if pair % 2 else ("alone", "recorded"):  # the host's speed drifts
            name = f"{side}-{pair}"
            if side == "alone":
                run(*prove(name, "none"))
            else:
                _, records = record(folder / name / "recording", *prove(name, "none"))
            start_ns, end_ns, origin_ns = window_ns(folder / name / "run.log")
            took_ns[side] = end_ns - start_ns
            if side == "recorded":
                timed = [each for each in kernels(records) if each.start_ns >= origin_ns]
                errors.append(100 * (busy_ns(timed) - busy_ns(own)) / took_ns[side])
                counts.add(len(timed))
        times.append((took_ns["alone"], took_ns["recorded"]))
        print(
            f"      window alone and recorded: {times[-1][0] / 1e6:.0f}, {times[-1][1] / 1e6:.0f} ms",
            flush=True,
        )
    worst = max(errors, key=abs)
    check(counts == {len(own)}, f"prover: {sorted(counts)} kernels, and {len(own)} when it records itself")
    check(abs(worst) < MAX_ERROR_POINTS, f"prover: kernel time within {worst:+.2f} points of its own record")
    excess, text = overhead(times)
    check(excess < MAX_OVERHEAD_PERCENT, f"prover: overhead {text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["plain", "prover"], help="plain, prover or both")
    parser.add_argument("--pairs", type=int, default=4, help="of prover runs, alone and recorded")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if "plain" in arguments.parts:
            plain(folder)
        if "prover" in arguments.parts:
            prover(folder, arguments.pairs)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
