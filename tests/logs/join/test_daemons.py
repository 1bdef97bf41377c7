"""Several daemons in one stream are told apart by whatever carries them, and one daemon stays one."""

import json
import re

import polars as pl
import pytest

from gapscope.logs import read_events
from tests.logs.texts import (
    CLEAN,
    PLAIN,
    assert_same,
    clean_content,
    content,
    drawn,
    is_stdout,
    moved,
    read,
    seeded,
    write,
)


def stream(line):
    return "stdout" if is_stdout(line) else "stderr"


def record(**members):
    return json.dumps(members)


# Each makes a line of the file from the daemon's number, the line's place in the file, and the line.
CARRIERS = {
    "pid": lambda who, at, line: f"Mar 13 10:{at // 60 % 60:02}:{at % 60:02} rig cuzk[{41 + who}]: {line}",
    "host": lambda who, at, line: f"2026-03-13T10:00:{at % 60:02}.{at:06}+0100 gpu0{who} cuzk[7]: {line}",
    "unit": lambda who, at, line: f"[{at:>6}.000123] rig cuzk@{'abc'[who]}[7]: {line}",
    "compose": lambda who, at, line: f"\x1b[3{who + 2}mcuzk-{who}  | \x1b[0m{line}",
    "kubectl": lambda who, at, line: f"[pod/cuzk-7d9f-{'xyz'[who]}/cuzk] 2026-03-13T10:00:01.{at:09}Z {line}",
    "pm2": lambda who, at, line: f"{who}|cuzk     | {line}",
    "srun, grep -n": lambda who, at, line: f"{at}:{who}: {line}",
    "a name a stream": lambda who, at, line: f"prover{who}-{stream(line)} {line}",
    "tee": lambda who, at, line: f"Mar 13 10:00:01 rig sh[{41 + who + 10 * is_stdout(line)}]: {line}",
    "one has no prefix": lambda who, at, line: f"other{who}: {line}" if who else line,
    "journal json": lambda who, at, line: record(
        __CURSOR=f"i={at}", MESSAGE=line, _PID=str(41 + who), PRIORITY="63"[is_stdout(line)]
    ),
    "fluent": lambda who, at, line: record(date=at, kubernetes={"pod_name": f"p{who}"}, log=line + "\n"),
    "any label": lambda who, at, line: record(text=line, card=who, n=at, stream=stream(line)),
}


def mixed(rng, logs, carrier):
    turns = [who for who, lines in enumerate(logs) for _ in lines[1:]]
    rng.shuffle(turns)
    rest = list(map(iter, logs))
    return [CARRIERS[carrier](who, at, next(rest[who])) for at, who in enumerate([*range(len(logs)), *turns])]


def daemons(seed, count=2):
    """They start within seconds, and may prove jobs of the same names."""
    rng, _ = drawn(seed)
    name = rng.choice(["porep-1000-", "porep-{}-"])
    return rng, [
        [line.replace("porep-1000-", name.format(who)) for line in moved(drawn(seed + who)[1][:240], who)]
        for who in range(count)
    ]


def check(events, logs):
    frame = events.frame()
    assert len(events.daemons) == len(logs)
    for daemon, lines in zip(events.daemons, logs, strict=True):
        own = frame.filter(pl.col("seq").is_between(daemon.first_seq, daemon.end_seq, "left"))
        assert_same(own.drop("seq", "source", "line"), clean_content(lines))
    assert [f"{len(logs)} daemons" in warning for warning in events.notes.warnings] == [True]


@pytest.mark.parametrize(("seed", "carrier"), list(enumerate(CARRIERS)))
def test_whatever_carries_them(tmp_path, seed, carrier):
    rng, logs = daemons(seed, 2 + seed % 2)
    check(read(tmp_path, mixed(rng, logs, carrier)), logs)


@seeded(2)
def test_a_piece_of_their_log_rotated_and_torn(tmp_path, seed):
    rng, logs = daemons(seed)
    logs = [lines[40:] for lines in logs]
    torn = [
        re.sub(r"(?m)^(TIMELINE,\d+)(,.*)\n(CUZK_.*)", r"\1\3\n\2", "\n".join(lines)).split("\n")
        for lines in logs
    ]
    lines = mixed(rng, torn, rng.choice(["pid", "compose", "journal json"]))
    cut = next(at for at in range(150, 400) if not any("TIMELINE" in line for line in lines[at - 8 : at]))
    events = read_events([write(tmp_path / "a", lines[cut:]), write(tmp_path / "b", lines[:cut])])
    assert events.notes.torn_repaired > 10
    check(events, logs)


def test_their_logs_one_after_the_other(tmp_path):
    _, logs = daemons(1)
    logs = [lines[40:] for lines in logs]
    events = read(tmp_path, [f"[pod/{'xy'[who]}] {line}" for who, lines in enumerate(logs) for line in lines])
    check(events, logs)
    assert [daemon.name for daemon in events.daemons] == ["[pod/x]", "[pod/y]"]


def test_their_streams_saved_apart(tmp_path):
    rng, logs = daemons(0)
    lines = mixed(rng, logs, "pm2")
    paths = [
        write(tmp_path / str(out), [line for line in lines if ("INFO" in line) == out])
        for out in (True, False)
    ]
    events = read_events(paths)
    assert [daemon.name for daemon in events.daemons] == ["0", "1"]
    second = events.table("gpu_end").filter(pl.col("seq") >= events.daemons[1].first_seq)
    assert second["gpu_ms"].equals(read(tmp_path, logs[1]).column("gpu_end", "gpu_ms"))


@pytest.mark.parametrize(
    "prefix",
    [
        lambda at, line: f"thread-{at * 7 % 5} ",
        lambda at, line: f"[+{at // 20}s] ",
        lambda at, line: f"{at % 9}s ",
        lambda at, line: f"id={at * 7919:x} ",
        lambda at, line: f"fd{1 + is_stdout(line)} ",
        lambda at, line: f"cuzk.log.{2 - at // 300}:",
    ],
    ids=["threads", "elapsed", "seconds", "ids", "streams", "grep -H"],
)
def test_other_differences_between_prefixes_make_no_second_daemon(tmp_path, prefix):
    events = read(tmp_path, [prefix(at, line) + line for at, line in enumerate(PLAIN)])
    assert_same(events, CLEAN)
    assert events.notes.warnings == []


def test_a_restart_under_a_new_pid_is_no_second_daemon(tmp_path):
    runs = [PLAIN, moved(PLAIN, 60)]
    events = read(tmp_path, [CARRIERS["pid"](who, 0, line) for who, run in enumerate(runs) for line in run])
    assert (content(events).height, events.notes.warnings) == (2 * len(PLAIN), [])


def test_a_daemon_that_cannot_start_does_not_cut_anothers_run(tmp_path):
    lines = [CARRIERS["pid"](0, 0, line) for line in PLAIN]
    for attempt in (3, 2, 1):
        lines.insert(100 * attempt, CARRIERS["pid"](attempt, 0, moved(PLAIN[:1], attempt)[0]))
    assert_same(content(read(tmp_path, lines)).head(len(PLAIN)), CLEAN)


def test_the_same_lines_under_two_names_are_repeats(tmp_path):
    assert_same(read(tmp_path, [f"{name}: {line}" for line in PLAIN for name in ("cuzk", "relay")]), CLEAN)


def test_daemons_that_nothing_tells_apart_get_a_warning(tmp_path):
    late = [
        re.sub(r"(?<=TIMELINE,)\d+", lambda ms: str(int(ms[0]) + 90_000), line) for line in moved(PLAIN, 1)
    ]
    lines = [line for pair in zip(PLAIN[9:], late[9:], strict=True) for line in pair]
    assert "several daemons" in read(tmp_path, lines).notes.warnings[0]
