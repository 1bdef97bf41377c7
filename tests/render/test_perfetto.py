import json
from collections import Counter, defaultdict

import pytest

from gapscope.render import perfetto
from gapscope.util.errors import GapscopeError
from tests.daemon import DIALECTS, Config, Daemon
from tests.render.samples import HOSTILE_IDS, SAMPLES, diagnose_text, sample


@pytest.fixture
def tracks(tmp_path):
    def export(diagnosis):
        """{(process, track): its slices, in the file's order}"""
        perfetto.write_trace(diagnosis, tmp_path / "trace.json")
        events = json.loads((tmp_path / "trace.json").read_text(encoding="utf-8"))["traceEvents"]
        processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        found = defaultdict(list)
        for event in events:
            if event["ph"] == "X":
                found[processes[event["pid"]], threads[event["tid"]]].append(event)
        return found

    return export


def depths(slices):
    """Each slice with its depth, as Perfetto stacks them. Fails where two overlap without nesting."""
    open_ends = []
    for event in sorted(slices, key=lambda event: event["ts"]):
        assert event["ts"] >= 0 and event["dur"] > 0
        open_ends = [end for end in open_ends if end > event["ts"]]
        assert all(event["ts"] + event["dur"] <= end for end in open_ends), event
        yield event, len(open_ends)
        open_ends.append(event["ts"] + event["dur"])


def outermost(slices):
    return [event for event, depth in depths(slices) if depth == 0]


@pytest.mark.parametrize("name", SAMPLES)
def test_slices_nest_and_the_lock_tracks_fill_the_windows(tracks, name):
    found = {place: outermost(slices) for place, slices in tracks(sample(name)).items()}
    filled_us = sum(
        e["dur"] for (_, track), slices in found.items() if track == "lock and gaps" for e in slices
    )
    assert filled_us / 1000 == pytest.approx(sum(run.analysis.window_ms for run in sample(name).runs), abs=1)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_call_is_on_a_worker_track_though_calls_overlap(tracks, dialect):
    found = tracks(diagnose_text(Daemon(Config(dialect, gpus=2, workers=3, b_g2=4000)).text))
    outer = {place: outermost(slices) for place, slices in found.items()}
    calls = Counter(e["name"] for (_, track), slices in outer.items() if "worker" in track for e in slices)
    assert calls == {f"porep-1000-{job} p{partition}": 1 for job in range(3) for partition in range(10)}


def test_phases_lie_inside_their_holder_with_their_estimates(tracks):
    inner = [event for event, depth in depths(tracks(sample("mixed"))["GPU 0", "lock and gaps"]) if depth]
    assert Counter(event["name"] for event in inner)["H MSM"] == 30
    compute_ms = sample("mixed").main_run.analysis.causes["compute"].ms
    assert sum(event["args"]["compute_ms"] for event in inner) == pytest.approx(compute_ms, abs=10)
    assert {event["args"]["basis"] for event in inner} == {"estimated"}


def test_gaps_are_named_by_cause(tracks):
    names = {event["name"] for event in tracks(sample("starved"))["GPU 0", "lock and gaps"]}
    assert "starved: synthesis" in names


def test_each_run_has_its_own_processes(tracks):
    assert {process for process, _ in tracks(sample("restarts"))} == {
        f"run {number}: {name}" for number in (1, 2, 3) for name in ("synthesis", "GPU 0")
    }


def test_job_ids_arrive_whole(tracks):
    calls = outermost(tracks(sample("hostile"))["GPU 0", "worker 0"])
    assert {event["args"]["job_id"] for event in calls} == set(HOSTILE_IDS)


def test_a_long_log_is_cut_with_a_notice(tracks, tmp_path, monkeypatch):
    assert perfetto.write_trace(sample("long"), tmp_path / "whole.json") is None
    monkeypatch.setattr(perfetto, "MOST_CALLS", 100)
    notice = perfetto.write_trace(sample("long"), tmp_path / "cut.json")
    assert notice.startswith("The trace holds the first 100 of 1,500 calls; --since ")
    assert (tmp_path / "cut.json").stat().st_size < (tmp_path / "whole.json").stat().st_size / 10
    found = tracks(sample("long"))
    assert sum(len(outermost(slices)) for (_, track), slices in found.items() if "worker" in track) == 100


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(GapscopeError, match="is a folder"):
        perfetto.write_trace(sample("mixed"), tmp_path)
