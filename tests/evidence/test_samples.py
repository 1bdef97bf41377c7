"""nvidia-smi's output, as users save it."""

import gzip
from datetime import datetime

import pytest

from gapscope import GapscopeError
from gapscope.evidence.samples.columns import SAMPLES
from gapscope.evidence.samples.reading import read_samples, samples_beside
from tests.helpers import ROOT

EVIDENCE = ROOT / "fixtures" / "evidence"
QUERY = (EVIDENCE / "query.csv").read_text()
DMON = "#Time  gpu  sm  rxpci  pviol  smutil  pcirx\n#HH:MM:SS  Idx  %  MB/s  %  GPM:%  GPM:MiB/s\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "samples").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_samples(path)

    return read


def known(samples, row=0):
    return {name: value for name, value in samples.table.row(row, named=True).items() if value is not None}


def test_a_real_query_is_in_base_units():
    samples = read_samples(EVIDENCE / "query.csv")
    assert (samples.table.schema, len(samples.table), samples.dating, samples.notes) == (
        SAMPLES,
        10,
        "date",
        (),
    )
    assert samples.table.select("card", "name", "uuid", "bus").unique().rows() == [
        (0, "NVIDIA H200", "GPU-f37c2656-b6ba-0851-a4ac-e237ac71130c", "0000:00:06.0")
    ]
    expected = {
        "line": 2,
        "local_time": datetime(2026, 12, 25, 13, 4, 15, 96_000),
        "utilisation_share": 0.05,
        "sm_clock_hz": 1.98e9,
        "power_watts": 172.31,
        "power_limit_watts": 700,
        "memory_total_bytes": 143771 << 20,
        "performance_state": 0,
        "throttled_by_heat": False,
        "link_generation": 5,
        "link_width_max": 16,
    }
    assert known(samples).items() >= expected.items() and "link_width" not in known(samples)


@pytest.mark.parametrize(
    ("name", "dating", "time"),
    [
        ("dmon.csv", "date", datetime(2026, 12, 25, 13, 4, 15)),
        ("dmon-time.txt", "time", datetime(1970, 1, 1, 13, 4, 15)),
        ("dmon-undated.txt", "none", None),
    ],
)
def test_real_dmon(name, dating, time):
    samples = read_samples(EVIDENCE / name)
    assert (samples.dating, samples.notes, samples.table["tick"].to_list()) == (dating, (), [0, 1, 2, 3, 4])
    assert samples.table.select("local_time", "index", "utilisation_share").row(0) == (time, 0, 0.05)


@pytest.mark.parametrize(
    "content",
    [
        QUERY.replace(" %,", ",").replace(" MHz", "").replace(" W,", ",").replace(" MiB", ""),
        "".join(", ".join(line.split(", ")[::-1]) + "\n" for line in QUERY.splitlines()),
        QUERY.replace("clocks_event", "clocks_throttle").replace("2026/12/25", "2026-12-25"),
        QUERY.replace(", ", ";").replace("172.31", "172,31"),
        QUERY.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(QUERY.encode(), mtime=0),
        f"$ nvidia-smi --query-gpu=timestamp,utilization.gpu,power.draw --format=csv\n\n{QUERY}",
        "".join(QUERY.splitlines(keepends=True)[0] + line for line in QUERY.splitlines(keepends=True)[1:]),
        QUERY + QUERY.splitlines()[1][:40],
        QUERY.replace(" ", "\xa0"),
    ],
    ids=[
        "nounits",
        "reversed",
        "old names",
        "semicolons",
        "utf-16",
        "gzip",
        "prompt",
        "headers",
        "cut",
        "nbsp",
    ],
)
def test_other_ways_to_save_the_same_query(read, content):
    samples = read(content)
    assert samples.table.drop("line").equals(read(QUERY).table.drop("line")) and not samples.notes


def test_several_gpus_past_midnight_with_repeated_headers(read):
    rows = [
        f" {time}  {gpu}  {gpu}0  -  {gpu}  7  2\n" for time in ("23:59:59", "00:00:00") for gpu in (2, 0)
    ]
    samples = read(rows[0] + rows[1] + DMON + rows[2] + DMON + rows[3])
    assert samples.table.select(
        "card", "index", "tick", "utilisation_share", "throttled_by_power_cap"
    ).rows() == [
        (0, 2, 0, 0.2, True),
        (1, 0, 0, 0, False),
        (0, 2, 1, 0.2, True),
        (1, 0, 1, 0, False),
    ]
    last = known(samples, 3)
    assert last["local_time"] == datetime(1970, 1, 2) and "pcie_rx_bytes_per_s" not in last
    assert (last["sm_activity_share"], last["pcie_rx_mean_bytes_per_s"]) == (pytest.approx(0.07), 2 << 20)


def test_throttle_reasons_from_the_mask_or_from_single_columns(read):
    reasons = ["throttled_by_power_cap", "throttled_by_heat", "throttled_by_hardware"]
    masks = read("index, clocks_event_reasons.active\n0, 0x01\n0, 0x04\n0, 0x48\n0, 0x20\n0, [N/A]\n")
    assert masks.table.select(reasons).rows() == [
        (False, False, False),
        (True, False, False),
        (False, True, True),
        (False, True, False),
        (None, None, None),
    ]
    # One of the two thermal reasons can confirm heat, but cannot rule it out.
    single = read("index, clocks_throttle_reasons.sw_thermal_slowdown\n0, Active\n0, Not Active\n")
    assert single.table["throttled_by_heat"].to_list() == [True, None]


def test_a_cut_last_cell_is_not_believed(read):
    samples = read("index, power.draw [W], pcie.link.width.current\n0, 70 W, 16\n0, 71 W, 1")
    assert samples.table.select("power_watts", "link_width").rows() == [(70, 16), (71, None)]


def test_a_new_header_changes_the_columns_and_unreadable_lines_are_noted(read):
    first = "index, utilization.gpu [%]\n" + "0, 5 %\n" * 5000 + "0, 500 %\nUnable to determine the device\n"
    samples = read(first + "power.draw [W], index\n70 W, 0\n[GPU is lost], 0\n")
    assert samples.table.select("utilisation_share", "power_watts").rows()[-3:] == [
        (0.05, None),
        (None, 70),
        (None, None),
    ]
    assert samples.notes == ("2 lines of samples could not be read, from line 5002 on.",)


@pytest.mark.parametrize("cards", [1, 2, 8])
def test_cards_without_a_name_are_told_apart_by_their_times(read, cards):
    rows = [
        f"2026/01/01 00:00:{second:02}.{7 * at:03}, {at} %\n" for second in range(9) for at in range(cards)
    ]
    samples = read("timestamp, utilization.gpu [%]\n" + "".join(rows))
    assert samples.table["card"].to_list() == list(range(cards)) * 9
    assert "name no GPU" in samples.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (QUERY.split("\n", 1)[1], "no header"),
        (QUERY.split("\n")[0] + "\n", "holds no samples"),
        (QUERY.replace("2026/12/25", "12/01/2026"), "line 2 is `12/01/2026"),
        ("index, name, power.draw\n0, A, [N/A]\n", "no utilisation, power, clock or link figure"),
        ("index, power.draw, power.draw\n0, 1, 2\n", "column power.draw twice"),
        (QUERY + "index, power.draw\n0, 70\n", "dated in different ways"),
        (gzip.compress(QUERY.encode())[:-30], "is cut short"),
        ((EVIDENCE / "plain.activity.gz").read_bytes(), "Give it with --activity"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_bad_samples_say_why(read, content, message):
    with pytest.raises(GapscopeError, match=message):
        read(content)


def test_fetched_samples_are_found_beside_their_log_and_are_in_utc(tmp_path):
    log = tmp_path / "host.log"
    assert samples_beside(log) == []
    (folder := tmp_path / "host.log.samples").mkdir()
    names = ["20261225T130000Z.dmon.txt", "20261225T130000Z.smi.csv", "20261226T010000Z.smi.csv"]
    for name in [*names[::-1], "notes.txt", ".gapscope-1.part"]:
        (folder / name).write_text(QUERY)
    assert samples_beside(log) == [folder / name for name in names]
    assert read_samples(folder / names[1]).is_utc and not read_samples(folder / "notes.txt").is_utc


def test_respelt_headings_are_read_or_else_named(tmp_path):
    path = tmp_path / "samples.csv"
    path.write_text(
        "Timestamp, Index, power.draw [W], Utilization GPU (%), clocks_sm, fan.speed [%], Load\n"
        "2026/03/13 10:00:00.000, 0, 300 W, 50 %, 1500 MHz, 30 %, 7\n"
    )
    samples = read_samples(path)
    assert samples.table["utilisation_share", "sm_clock_hz"].row(0) == (0.5, 1.5e9)
    assert samples.notes == ("In samples.csv, `load` went unread. Keep the headings that nvidia-smi prints.",)
