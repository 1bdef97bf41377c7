"""What only a GPU can show. The arithmetic's own tests run there too, through the `device` fixture."""

import csv
import gzip
import re
import shutil
import subprocess
import sys

import pytest

from gapscope.evidence.profile import DeviceProfile
from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.calibration import busy_ns, calibrate
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.session import open_session
from gapscope.groth16.settings import PRESETS, Recorder, Scenario, Settings, SrsPlace
from tests.groth16.conftest import compiled

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def session():
    with open_session(MemoryBudget.on(compiled("cuda")), 20) as session:
        yield session


def run(session, folder, settings, recorder=Recorder.AUTO):
    return session.run(settings, 3, folder / "run.log", folder / "run.gpu.csv.gz", recorder)


@pytest.mark.parametrize("log_domain", [8, 13])
def test_the_cpu_makes_the_same_proofs(tmp_path, log_domain):
    proofs = []
    for device in (compiled("cuda"), CpuDevice()):
        with open_session(MemoryBudget.on(device), log_domain) as session:
            proofs.append(run(session, tmp_path, Settings()).proofs)
    assert len(proofs[0]) == 3
    assert proofs[0] == proofs[1]


def test_no_switch_changes_a_proof(session, tmp_path):
    partial = [PRESETS[Scenario.TUNED].changed(resident_limit_mib=100, srs=srs) for srs in list(SrsPlace)[1:]]
    prefetched = [each.changed(srs=SrsPlace.PREFETCHED) for each in PRESETS.values()]
    runs = [run(session, tmp_path, each).proofs for each in (*PRESETS.values(), *partial, *prefetched)]
    assert all(proofs == runs[0] for proofs in runs)


@pytest.mark.parametrize("recorder", [Recorder.CUPTI, Recorder.EVENTS])
@pytest.mark.parametrize("scenario", [Scenario.PINNED, Scenario.PAGEABLE])
def test_activity_names_the_vectors_and_lies_within_the_calls(session, tmp_path, recorder, scenario):
    run(session, tmp_path, PRESETS[scenario], recorder)
    with gzip.open(tmp_path / "run.gpu.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    assert [row["host_memory"] for row in rows if row["name"] == "vector"] == [scenario.value] * 9
    lines = (tmp_path / "run.log").read_text().splitlines()
    assert f"activity={recorder}" in lines[0]
    edges_ms = [int(line.split(",")[1]) for line in lines if ",GPU_START," in line or ",GPU_END," in line]
    assert min(edges_ms) <= min(int(row["start_us"]) for row in rows) / 1000
    assert max(edges_ms) + 1 >= max(int(row["end_us"]) for row in rows) / 1000


def test_events_agree_with_cupti(session, tmp_path):
    kernel_ns = []
    for recorder in (Recorder.CUPTI, Recorder.EVENTS):
        activities = run(session, tmp_path, PRESETS[Scenario.TUNED], recorder).activities
        kernel_ns.append(busy_ns(activity for activity in activities if activity.kind == "kernel"))
    assert kernel_ns[1] == pytest.approx(kernel_ns[0], rel=0.25)


def test_calibration_finds_pinned_memory_faster(session):
    profile = DeviceProfile(**calibrate(session))
    assert profile.pinned_gbps > profile.pageable_gbps > 0
    assert profile.kernel_ns["h_msm_ns_per_point"] > profile.kernel_ns["ntt_ns_per_element"] > 0


@pytest.mark.parametrize(
    "switches", ["--scenario=pinned", "--scenario=tuned", "--scenario=tuned --srs=prefetched"]
)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_compute_sanitizer_is_clean(tmp_path, tool, switches):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer, from the CUDA toolkit")
    prove = ["prove", "--device=cuda", "--log-domain=10", "--partitions=1", "--recorder=none", "--no-report"]
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", sys.executable, "-m", "gapscope"]
    result = subprocess.run(
        [*command, *prove, *switches.split(), "-o", tmp_path], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-1000:]
    assert "all verified" in result.stdout
    assert re.search(r"\b0 errors", result.stdout)
