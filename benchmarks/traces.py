"""Memory and CPU time to read a large trace of each form, and to find when the GPU was busy.

python benchmarks/traces.py [--records 10000000] [FORM...]

Each trace is a fixture's records, repeated. Exits 1 if up to 10 million records take over 1.5 GB.
"""

import argparse
import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

EVIDENCE = Path(__file__).parent.parent / "fixtures" / "evidence"
FORMS = {  # the fixture, its separator, the columns that hold a moment, and a shift that passes its end
    "csv": ("nsys-pageable.gpu.csv.gz", ",", 2, 30 * 10**6),
    "recording": ("prover.activity.gz", "\t", 2, 30 * 10**9),
    "nsight-csv": ("nsys-pageable.cuda_gpu_trace.csv.gz", ",", 1, 30 * 10**9),
    "nsight-sqlite": ("nsys-pageable.sqlite.gz", None, 2, 30 * 10**9),
}
MAX_BYTES = 1.5e9
READ = """
import sys, pathlib
from gapscope.evidence.activity import read_activity
activity = read_activity(pathlib.Path(sys.argv[1])).on_log_clock(1)
assert activity.busy(0)["compute"].total > 0
print(len(activity.records))
"""


def write_text(path, text, separator, moments, shift, records):
    lines = [line for line in text.splitlines() if line]
    rows = [line.split(separator, moments) for line in lines if line[0].isdigit()]
    with path.open("w") as file:
        file.writelines(line + "\n" for line in lines if not line[0].isdigit())
        for copy in range(-(-records // len(rows))):
            shifted = ([str(int(at) + copy * shift) for at in row[:-1]] + row[-1:] for row in rows)
            file.write("".join(separator.join(row) + "\n" for row in shifted))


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=list(FORMS), help=", ".join(FORMS))
    parser.add_argument("--records", type=int, default=10_000_000)
    arguments, worst_bytes = parser.parse_args(), 0
    print("| Form | Records | File, MB | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
    for form in arguments.forms:
        name, separator, moments, shift = FORMS[form]
        data = gzip.decompress((EVIDENCE / name).read_bytes())
        with TemporaryDirectory() as folder:
            path = Path(folder, "trace")
            if separator:
                write_text(path, data.decode(), separator, moments, shift, arguments.records)
            else:
                write_sqlite(path, data, shift, arguments.records)
            child = subprocess.Popen([sys.executable, "-c", READ, path], stdout=subprocess.PIPE)
            count = int(child.stdout.read())
            usage = os.wait4(child.pid, 0)[2]
            worst_bytes = max(worst_bytes, peak_bytes := usage.ru_maxrss * 1024)
            figures = (count, path.stat().st_size / 1e6, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
            print(f"| {form} | " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |", flush=True)
    sys.exit(worst_bytes > MAX_BYTES * max(arguments.records / 1e7, 1))


if __name__ == "__main__":
    main()
