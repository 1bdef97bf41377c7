"""The filter may keep too much, but never drop a line that the reader uses."""

import json
import random
import re
from pathlib import Path

import pytest

import gapscope
from gapscope.logs import read_events
from gapscope.logs.parse.grammar import kinds
from gapscope.logs.parse.lines import read_line
from gapscope.remote.pull import lines
from tests.remote.logs import NOISE, RECORDINGS, saved
from tests.remote.stand_ins import add_to_container, add_to_journal

SHARES_A_LOGIN = True
TRACING = b"2026-03-13T10:00:00.000001Z  INFO cuzk_core::engine: pacer: status total=5\n"
INTRUDERS = (b"CUZK_TIMING: async_dealloc_ms=2\n", TRACING)
TIMELINE_FIELDS = [
    ("SYNTH_START", "winpost-1000-ab", "kind=winning-post"),
    ("SYNTH_END", "winpost-1000-ab", "synth_ms=5"),
    ("CHAN_SEND", "wdpost-1000-0-[12 0 255]", ""),
    ("GPU_QUEUE", "winpost-1000-ab", "monolithic"),
    ("GPU_QUEUE", "snap-1000-7", "snap_partition=3"),
    ("GPU_START", "winpost-1000-ab", "worker=1"),
    ("GPU_END", "porep-1000-7", "worker=1,partition=3,gpu_ms=3890"),
]
NOTICES = [
    "thread 'tokio-runtime-worker' (14644) panicked at cuzk-core/src/pipeline.rs:665:9:",
    "partition 0 already inserted",
    'cudaStreamSynchronize(stream)@sppark/util/gpu_t.cuh:158 failed: "out of memory"',
    "GAPSCOPE_PROVER: lock=narrow",
    "rig systemd-journald[7]: Suppressed 12 messages from cuzk.service",
    "imuxsock lost 3 messages from pid 42",
    "Missed 9 messages",
    "Error: failed to load config: TOML parse error at line 3, column 1",
    "systemd[1]: lotus-worker.service: Main process exited, code=killed, status=9/KILL",
    "Status error code: CL_OUT_OF_RESOURCES (-5)",
    "imjournal: 20 messages lost due to rate-limiting",
    "imuxsock begins to drop messages due to rate-limiting",
]


def is_kept(line):
    return lines.matches(lines.USEFUL, line.encode())


def test_every_marker_in_the_grammars_is_kept():
    markers = {marker for kind in kinds().values() for marker in kind.grammar.markers}
    assert "TIMELINE" in markers
    assert [marker for marker in markers if not is_kept(marker)] == []


def test_every_alternative_of_every_notice_is_kept():
    for kind in kinds().values():
        # Lotus's own lines are most of its log, and are left on the host.
        if kind.grammar.syntax == "notice" and kind.pattern and kind.name != "go_line":
            for alternative in re.split(r"\|(?![^(]*\))", kind.pattern.pattern):
                assert any(re.search(alternative, notice) for notice in NOTICES), f"add one for {alternative}"
    assert all(read_line(notice) and is_kept(notice) for notice in NOTICES)


@pytest.mark.parametrize("target", ["cuzk_core::engine", "cuzk_daemon", "cuzk_server::service", "cuzk"])
def test_a_tracing_line_is_kept_whatever_its_message(target):
    assert is_kept(f"2026-03-13T10:00:00.000001Z  INFO {target}: anything")
    assert is_kept(f"\x1b[32m INFO\x1b[0m \x1b[2m{target}\x1b[0m\x1b[2m:\x1b[0m anything")


def torn_at_every_seam():
    text = b""
    for event, job, detail in TIMELINE_FIELDS:
        writes = [word.encode() for word in ("TIMELINE,", "511", ",", event, ",", job, ",", detail, "\n")]
        for seam in range(1, len(writes)):
            for intruder in INTRUDERS:
                text += b"".join((*writes[:seam], intruder, *writes[seam:]))
        text += INTRUDERS[0].join(writes)
    return text


def with_noise(text):
    draw = random.Random(0)
    return b"".join(line + NOISE * (draw.random() < 0.3) for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_the_hosts_grep_keeps_every_piece_of_a_torn_line(rig, client, newline):
    torn = torn_at_every_seam()
    rig.write("cuzk.log", with_noise(torn).replace(b"\n", newline))
    client.fetches("rig:cuzk.log", "-o", "out.log")
    assert saved("out.log") == torn.replace(b"\n", newline)


def as_docker_json(text):
    records = ({"log": line, "stream": "stderr"} for line in text.decode().splitlines(keepends=True))
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize("form", ["file", "journal", "docker", "docker-json"])
def test_a_fetched_log_holds_the_same_events(rig, client, form):
    text = with_noise(b"".join(log.read_bytes() for log in sorted(RECORDINGS.glob("*-1worker.log"))))
    text += torn_at_every_seam() + "\n".join(NOTICES).encode() + b"\n"
    if form == "journal":
        original, where = add_to_journal(rig, text), ["rig", "--unit=cuzk"]
    elif form == "docker":
        original, where = add_to_container(rig, text), ["rig", "--container=prover"]
    else:
        original = as_docker_json(text) if form == "docker-json" else text + bytes(64) + NOISE + TRACING
        where = [f"rig:{rig.write('cuzk.log', original)}"]
    Path("original.log").write_bytes(original)
    client.fetches(*where, "-o", "fetched.log.gz")
    assert len(saved("fetched.log.gz")) < len(original)
    before, after = (read_events([Path(name)]) for name in ("original.log", "fetched.log.gz"))
    assert before.notes.torn_repaired > 50
    assert after.notes.unreadable == before.notes.unreadable
    assert after.frame().drop("line", "seq").equals(before.frame().drop("line", "seq"))


def test_a_fetched_log_has_the_same_new_fields(rig, client):
    text = (RECORDINGS / "release-pinned.log").read_bytes()
    text = re.sub(rb"batch_add_ms=(\d+)", rb"\g<0> chunks=\1\nCUZK_H2D: up=\1us\nMSM_TIMING sums=\1", text)
    event = rb"\g<0>\nTIMELINE,\1,SENT,\2,partition=\3,size=\1"
    text = re.sub(rb"TIMELINE,(\d+),GPU_START,(\S+),worker=\d,partition=(\d+)", event, text)
    log = rig.write("cuzk.log", with_noise(text))
    client.fetches("rig:cuzk.log", "-o", "fetched.log.gz")
    columns = ["chunks", "up_ms", "sums", "sent_at_ms", "size"]
    before, after = (gapscope.load(each).to_polars("calls")[columns] for each in (log, "fetched.log.gz"))
    assert len(after.drop_nulls()) == 30 and after.equals(before)


def without_places(entry):
    """The file's name and line numbers are all that may differ."""
    return {key: value for key, value in entry.items() if key not in ("name", "source", "line")}


def test_diagnose_of_a_host_says_what_diagnose_of_the_file_says(rig, client):
    log = rig.write("cuzk.log", with_noise((RECORDINGS / "release-pageable.log").read_bytes()))
    remote = client.run("diagnose", "rig:~/cuzk.log", "-F", client.config, "--json")
    # Advice depends on the host's facts, so the file gets them too.
    Path(f"{log}.host.json").write_bytes(Path("rig-cuzk.log.gz.host.json").read_bytes())
    local = client.run("diagnose", log, "--json")
    assert (local.code, remote.code) == (0, 0), remote.err
    before, after = (json.loads(outcome.out, object_hook=without_places) for outcome in (local, remote))
    assert before["runs"][0]["findings"]
    assert after["runs"] == before["runs"]
    assert after["host"]["host"] == "rig"
