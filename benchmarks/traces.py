"""Memory and CPU time for the whole diagnosis of a large trace, report included.

python benchmarks/traces.py [--records 10000000] [FORM...]

Each trace is a fixture's records, repeated, and is diagnosed with its log and alone.
Exits 1 if up to 10 million records take over 1.5 GB.
"""

import argparse
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

EVIDENCE = Path(__file__).parent.parent / "fixtures" / "evidence"
PERIOD_S = 30  # passes each fixture's end
FORMS = {  # the fixture, its separator, the columns that hold a moment, and their units a second
    "csv": ("nsys-pageable.gpu.csv.gz", ",", 2, 10**6),
    "recording": ("prover.activity.gz", "\t", 2, 10**9),
    "nsight-csv": ("nsys-pageable.cuda_gpu_trace.csv.gz", ",", 1, 10**9),
    "nsight-sqlite": ("nsys-pageable.sqlite.gz", None, 2, 10**9),
}
MAX_BYTES = 1.5e9


def write_log(path, text, copies):
    opening, mark, rest = text.partition("TIMELINE,")
    pieces = re.split(r"((?<=TIMELINE,)\d+|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)", mark + rest)
    with path.open("w") as file:
        file.write(opening)
        for copy in range(copies):
            row, later = list(pieces), timedelta(seconds=copy * PERIOD_S)
            row[1::2] = (
                (datetime.fromisoformat(at) + later).isoformat()
                if "T" in at
                else str(int(at) + copy * PERIOD_S * 1000)
                for at in pieces[1::2]
            )
            file.write(re.sub(r"porep-(?=1000|reference)", f"porep-{copy}-", "".join(row)))


def write_text(path, text, separator, moments, shift, records):
    lines = [line for line in text.splitlines() if line]
    rows = [line.split(separator, moments) for line in lines if line[0].isdigit()]
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines if not line[0].isdigit())
        for copy in range(-(-records // len(rows))):
            shifted = ([str(int(at) + copy * shift) for at in row[:-1]] + row[-1:] for row in rows)
            file.write("".join(separator.join(row) + "\n" for row in shifted))
    return copy + 1


def write_sqlite(path, data, shift, records):
    path.write_bytes(data)
    with closing(sqlite3.connect(path)) as database:
        tables = [f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET")]
        counts = [database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]
        for table, count in zip(tables, counts, strict=True):
            rest = ", ".join(row[1] for row in list(database.execute(f"PRAGMA table_info({table})"))[2:])
            database.executemany(
                f'INSERT INTO {table} SELECT start + ?1, "end" + ?1, {rest} FROM {table} LIMIT {count}',
                [(copy * shift,) for copy in range(1, -(-records // sum(counts)))],
            )
        database.commit()
    return -(-records // sum(counts))


def measure(folder, *inputs):
    command = [sys.executable, "-m", "gapscope", "diagnose", *inputs, "--json", "--no-partitions"]
    child = subprocess.Popen([*command, "-o", Path(folder, "report.html")], stdout=subprocess.PIPE)
    (run,) = json.loads(child.stdout.read())["runs"]
    usage = os.wait4(child.pid, 0)[2]
    assert run["gpus"][0]["causes"]["compute"]["basis"] == "measured"
    return run["activity"]["records"], usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--records", type=int, default=10_000_000)
    arguments, worst_bytes = parser.parse_args(), 0
    print("| Form | Log | Records in the window | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
    for form in arguments.forms:
        name, separator, moments, units = FORMS[form]
        data, shift = gzip.decompress((EVIDENCE / name).read_bytes()), PERIOD_S * units
        with TemporaryDirectory() as folder:
            path, log = Path(folder, "trace"), Path(folder, "run.log")
            if separator:
                copies = write_text(path, data.decode(), separator, moments, shift, arguments.records)
            else:
                copies = write_sqlite(path, data, shift, arguments.records)
            write_log(log, (EVIDENCE / f"{name.partition('.')[0]}.log").read_text(), copies)
            for has_log, inputs in (("yes", (log, "--activity", path)), ("no", (path,))):
                count, cpu_s, peak_bytes = measure(folder, *inputs)
                worst_bytes = max(worst_bytes, peak_bytes)
                print(
                    f"| {form} | {has_log} | {count:,} | {cpu_s:.0f} | {peak_bytes / 1e6:,.0f} |", flush=True
                )
    sys.exit(worst_bytes > MAX_BYTES * max(arguments.records / 1e7, 1))


if __name__ == "__main__":
    main()
