"""Record each fault scenario, and its fix, on this GPU, as in fixtures/prover.

python benchmarks/prover_scenarios.py fixtures/prover/h100
"""

import argparse
from pathlib import Path

from gapscope.evidence.profile import DeviceProfile, write_profile
from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.calibration import calibrate
from gapscope.groth16.cuda import CudaDevice
from gapscope.groth16.session import Session, open_session
from gapscope.groth16.settings import BG2, PRESETS, Lock, Recorder, Scenario, SrsPlace, Upload

PINNED = PRESETS[Scenario.PINNED]
RUNS = {
    **{scenario.value: settings for scenario, settings in PRESETS.items()},
    "barrier-fixed": PRESETS[Scenario.BARRIER].changed(prep_threads=4),
    "cpu-msm-fixed": PRESETS[Scenario.CPU_MSM].changed(lock=Lock.NARROW, b_g2=BG2.SPLIT),
    "starved-fixed": PRESETS[Scenario.STARVED].changed(synthesis_workers=6),
    "resident": PINNED.changed(srs=SrsPlace.RESIDENT),
    "resident-fast-prep": PINNED.changed(srs=SrsPlace.RESIDENT, prep_threads=4),
    "partial": PINNED.changed(srs=SrsPlace.RESIDENT, resident_limit_mib=2400),
    "overlapped": PINNED.changed(srs=SrsPlace.RESIDENT, upload=Upload.OVERLAPPED, prep_threads=4),
    "events": PINNED,
}


def record(session: Session, folder: Path, partitions: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, settings in RUNS.items():
        print(name, flush=True)
        recorder = Recorder.EVENTS if name == "events" else Recorder.CUPTI
        session.run(settings, partitions, folder / f"{name}.log", folder / f"{name}.gpu.csv.gz", recorder)
    write_profile(folder / "profile.json", DeviceProfile(**calibrate(session)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log-domain", type=int, default=24)
    parser.add_argument("--partitions", type=int, default=16)
    arguments = parser.parse_args()
    with open_session(MemoryBudget.on(CudaDevice()), arguments.log_domain) as session:
        record(session, arguments.folder, arguments.partitions)


if __name__ == "__main__":
    main()
