import gzip
from pathlib import Path

import pytest

from gapscope import GapscopeError
from gapscope.logs import group_by_host
from tests.logs.texts import PLAIN, RECORDINGS, SAMPLE, is_stdout, joined, later_run, moved, write

OTHER = (RECORDINGS / "release-mixed.log").read_text().splitlines()


def stdout(lines):
    return [line for line in lines if is_stdout(line)]


def stderr(lines):
    return [line for line in lines if not is_stdout(line)]


def on(host, lines):
    return [f"Mar 13 10:00:01 {host} cuzk[1]: {line}" for line in lines]


def packed(lines):
    return gzip.compress(joined(lines))


# Each case lists the hosts, each as its files.
CASES = {
    "two logs of the same hour": [{"a.log": PLAIN}, {"b.log": OTHER}],
    "copies under two hosts' names": [{"a.log": PLAIN}, {"b.log": PLAIN}],
    "two logs of different hours": [{"a.log": PLAIN}, {"b.log": later_run(PLAIN, 1)}],
    "rotated at a restart": [{"cuzk.log": later_run(PLAIN, 1), "cuzk.log.1": PLAIN}],
    "just rotated": [{"cuzk.log-20260101.gz": packed(PLAIN), "cuzk.log-20260102": later_run(PLAIN, 1)}],
    "rotated names, but at the same time": [{"cuzk.log": PLAIN}, {"cuzk.log.1": OTHER}],
    "one continues another": [{"x": PLAIN[500:], "y": packed(PLAIN[:200]), "z": PLAIN[200:500]}],
    "one repeats part of another": [{"x": PLAIN[:500], "y": PLAIN[100:]}],
    "an earlier copy": [{"monday": packed(PLAIN[:500]), "tuesday": PLAIN}],
    "an earlier copy, cut in a line": [{"x": joined(stderr(PLAIN))[:9001], "y": stderr(PLAIN)}],
    "hosts that begin alike": [{"x": PLAIN[:500] + OTHER[500:]}, {"y": PLAIN}],
    "the clock is set back": [{"x": PLAIN[:300], "y": moved(PLAIN[300:], -3600)}],
    "the clock is set forward": [{"x": PLAIN[:300], "y": moved(PLAIN[300:], 3600)}],
    "stderr continues": [{"x": stderr(PLAIN)[200:], "y": stderr(PLAIN)[:200]}],
    "two hosts' stderr": [{"x": stderr(PLAIN)}, {"y": stderr(OTHER)}],
    "two streams": [{"x": stderr(PLAIN), "y": stdout(PLAIN)}],
    "two hosts' streams": [
        {"a": stderr(PLAIN), "d": stdout(PLAIN)},
        {"b": stdout(OTHER), "c": stderr(OTHER)},
    ],
    "host names": [
        {"a": on("one", PLAIN), "c": on("one", later_run(PLAIN, 2))},
        {"a.1": on("two", later_run(PLAIN, 1))},
    ],
    "a sub-folder a host": [
        {"one/cuzk.log": PLAIN[300:], "one/cuzk.log.1": PLAIN[:300], "one/other.log": later_run(PLAIN, 1)},
        {"two/cuzk.log": OTHER[300:], "two/cuzk.log.1.gz": packed(OTHER[:300])},
    ],
    "addresses are no rotation numbers": [{"10.0.0.1.log": PLAIN}, {"10.0.0.2.log": later_run(PLAIN, 1)}],
    "cuzk starts far into a syslog": [
        {"a": ["sshd: hello"] * 50_000 + PLAIN + ["sshd: bye"] * 9000},
        {"b": OTHER},
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_grouping(tmp_path, case):
    expected = [sorted(write(tmp_path / name, data) for name, data in host.items()) for host in CASES[case]]
    assert sorted(map(sorted, group_by_host([tmp_path]))) == sorted(expected)


def test_a_folders_other_files_are_skipped(tmp_path):
    write(tmp_path / "report.html", b"<!doctype html>\n" + joined(PLAIN))
    write(tmp_path / "cuzk.json", b'{"host": "prover"}\n')
    write(tmp_path / "empty.log", b"")
    log = write(tmp_path / "cuzk.log", PLAIN)
    assert group_by_host([tmp_path]) == [[log]]
    recorded = sorted(RECORDINGS.glob("release-p*"))  # with their truth and their GPU activity
    copies = [write(tmp_path / "more" / path.name, path.read_bytes()) for path in recorded]
    assert group_by_host([tmp_path / "more"]) == [[path] for path in copies if path.suffix == ".log"]


def test_named_files_stay_so_that_reading_them_can_say_what_is_wrong(tmp_path):
    notes, empty = write(tmp_path / "notes", b"hello\n"), write(tmp_path / "cuzk.log", b"")
    old = write(tmp_path / "cuzk.log.1", PLAIN)
    assert group_by_host([notes, empty, old, Path("-")]) == [[notes], [empty, old], [Path("-")]]


def test_a_hosts_ruined_log_is_not_skipped_in_silence(tmp_path):
    logs = [write(tmp_path / "a.log.gz", packed(PLAIN)[:20]), write(tmp_path / "b.log", PLAIN)]
    assert group_by_host([tmp_path]) == [[log] for log in logs]


def test_a_file_named_twice():
    assert group_by_host([SAMPLE, SAMPLE]) == [[SAMPLE]]


def test_an_empty_folder(tmp_path):
    with pytest.raises(GapscopeError, match="holds no cuzk or bellperson log"):
        group_by_host([tmp_path])
