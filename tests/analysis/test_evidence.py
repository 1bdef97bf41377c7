"""What is known besides the log: GPU activity, host facts and a device profile."""

import gzip

import pytest

import gapscope
from gapscope.evidence.hostfacts import GpuFacts, HostFacts, save_facts
from gapscope.evidence.profile import DeviceProfile, write_profile
from tests.daemon import simulate
from tests.helpers import RECORDINGS, by_id, load_text, only_run, recording, shares, truth

HEADER = "start_us,end_us,gpu,kind,name,bytes,host_memory\n"


def activity_text(name):
    return gzip.decompress((RECORDINGS / f"{name}.gpu.csv.gz").read_bytes()).decode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "no column start_us"),
        (HEADER.encode(), "holds no records"),
        (f"{HEADER}1,2,0,kernel,k,0,\nx,2,0,kernel,k,0,\n".encode(), "line 3: start_us"),
        (f"{HEADER}5,2,0,kernel,k,0,\n".encode(), "line 2: end_us is before"),
        (f"{HEADER}1,2,0,dance,k,0,\n".encode(), "line 2: kind is none of"),
        (f"{HEADER}1,2,0,kernel,k,0,\n".encode(), "no kernel or upload inside this log's window"),
        (gzip.compress(HEADER.encode() * 99, mtime=0)[:-20], "is cut short"),
    ],
)
def test_a_bad_activity_file_says_why(tmp_path, content, message):
    (path := tmp_path / "gpu.csv").write_bytes(content)
    with pytest.raises(gapscope.GapscopeError, match=message):
        load_text(recording("release-pinned"), activity=path)


def test_activity_that_stops_early_is_filled_in_by_estimate(tmp_path):
    lines = activity_text("release-pinned").splitlines(keepends=True)
    (path := tmp_path / "gpu.csv").write_text("".join(lines[: len(lines) // 2]))
    run = only_run(recording("release-pinned"), activity=path)
    compute = run["gpus"][0]["causes"]["compute"]
    assert compute["basis"] == "estimated"
    assert compute["ms"] == pytest.approx(truth("release-pinned")["gpus"][0]["causes"]["compute"], rel=0.02)
    assert any("covers only part" in caveat for caveat in run["caveats"])


def test_activity_needs_one_run():
    text, activity = recording("release-pinned") * 2, RECORDINGS / "release-pinned.gpu.csv.gz"
    with pytest.raises(gapscope.GapscopeError, match="--run N"):
        load_text(text, activity=activity)
    assert only_run(text, activity=activity, run=2)["gpus"][0]["causes"]["compute"]["basis"] == "measured"


def with_facts(tmp_path, text, card):
    (log := tmp_path / "host.log").write_text(text)
    save_facts(log, HostFacts("prover-1", (card,), 16, 128))
    data = gapscope.load(log).to_dict()
    assert data["host"]["gpus"][0]["name"] == card.name
    return data["runs"][0]


@pytest.mark.parametrize("name", ["release-pinned", "narrow-1worker", "full-size-pageable"])
@pytest.mark.parametrize("known", ["facts", "profile"])
def test_a_known_card_narrows_the_ranges_and_they_still_hold(tmp_path, name, known):
    card = "NVIDIA H100 80GB HBM3"
    if known == "facts":
        run = with_facts(tmp_path, recording(name), GpuFacts(0, card, 81559, 5, 1, 16, 16))
        assert "narrow-link" in by_id(run["ruled_out"])  # its idle generation is no fault
    else:
        write_profile(tmp_path / "p.json", DeviceProfile(card, 81559, 42, 38, 7, 5, 24, {}))
        run = only_run(recording(name), profile=tmp_path / "p.json")
    unaided, true = only_run(recording(name))["gpus"][0]["causes"], truth(name)["gpus"][0]
    for cause in ("compute", "h2d_points", "lock_overhead"):
        figure, slack_ms = run["gpus"][0]["causes"][cause], true["window_ms"] / 200
        gained_ms = (
            unaided[cause]["high_ms"] - unaided[cause]["low_ms"] - figure["high_ms"] + figure["low_ms"]
        )
        assert gained_ms > (-1 if cause == "lock_overhead" else 0)  # a card's name says nothing of its host
        assert figure["low_ms"] - slack_ms <= true["causes"][cause] <= figure["high_ms"] + slack_ms


def test_a_narrow_link_is_flagged_and_holds_up_the_h_msm(tmp_path):
    slow = simulate(batch=5500, pinned_upload=2000, msm=2100, jitter=0.02).text
    run = with_facts(tmp_path, slow, GpuFacts(0, "NVIDIA GeForce RTX 4090", 24564, 4, 4, 16, 4))
    findings = by_id(run["findings"])
    assert "x4; the card can do x16" in findings["narrow-link"]["evidence"][0]
    assert any("H MSM waits" in sentence for sentence in findings["srs-streaming"]["evidence"])
    assert shares(run)["compute"] < 25


@pytest.mark.parametrize(("separator", "newline"), [(";", "\r\n"), ("\t", "\r")])
def test_activity_as_a_spreadsheet_saves_it(tmp_path, separator, newline):
    text = activity_text("release-pinned").replace("\r", "").replace(",", separator).replace("\n", newline)
    (path := tmp_path / "gpu.csv").write_bytes(text.encode("utf-8-sig"))
    clean = only_run(recording("release-pinned"), activity=RECORDINGS / "release-pinned.gpu.csv.gz")
    assert only_run(recording("release-pinned"), activity=path)["gpus"] == clean["gpus"]
