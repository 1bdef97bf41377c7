"""A device and a key, and timed runs on them."""

import gc
import io
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gapscope.groth16 import machine
from gapscope.groth16.activity import Recording, start_recording, write_activity
from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.contention import contending
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.cuda import CudaDevice, NoCudaError
from gapscope.groth16.device import Device
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.log import Log
from gapscope.groth16.memory import Arena
from gapscope.groth16.pipeline import Pipeline
from gapscope.groth16.progress import step
from gapscope.groth16.resources import Resources
from gapscope.groth16.settings import MIN_LOG_DOMAIN, DeviceKind, Recorder, Settings
from gapscope.groth16.verify import Proof
from gapscope.recorder.files import Activity
from gapscope.recorder.in_process import RecordingError
from gapscope.util.errors import GapscopeError
from gapscope.util.text import percent

LOG_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    proofs: dict[int, Proof]  # by partition, all verified
    recorder: Recorder
    activities: list[Activity]
    interrupted: bool
    why_not_cupti: str | None  # where CUDA events took its place
    why_no_activity: str | None  # a recording with holes is not kept, since they would pass for idle time


def open_device(kind: DeviceKind) -> tuple[Device, str | None]:
    """The device, and why it is the CPU where nobody asked for that."""
    reason = None
    if kind is not DeviceKind.CPU:
        try:
            return CudaDevice(), None
        except NoCudaError as problem:
            if kind is DeviceKind.CUDA:
                raise
            reason = str(problem)
    return CpuDevice(), reason


def default_log_domain(budget: MemoryBudget, settings: Settings) -> int:
    """A size that fits with room to spare, and at which a default run ends within a minute."""
    multiprocessors = budget.device.multiprocessors
    if budget.device.kind == "cpu":
        at_most = 14
    elif multiprocessors >= 100:
        at_most = 24
    else:
        at_most = 23 if multiprocessors >= 60 else 22
    slots = settings.synthesis_workers + settings.gpu_workers
    return budget.largest_log_domain(at_most, settings, slots) or MIN_LOG_DOMAIN


@contextmanager
def driver_errors(device: Device) -> Iterator[None]:
    try:
        yield
    except device.errors as problem:
        remedy = "Check nvidia-smi for faults and for other users of the card, or lower --log-domain."
        raise GapscopeError(f"CUDA failed: {problem}. {remedy}") from problem


@contextmanager
def open_session(budget: MemoryBudget, log_domain: int, seed: int = 0) -> Iterator["Session"]:
    device = budget.device
    with driver_errors(device), Arena(device) as memory:
        with step("Compiling (slow the first time only)"):
            device.compile()
        with step(f"Making a test key for domain 2^{log_domain}") as update:
            key = ProvingKey(memory, Circuit(log_domain), seed)
            key.generate(device, lambda share: update(percent(share)))
        yield Session(budget, key)


@dataclass(frozen=True)
class Session:
    budget: MemoryBudget
    key: ProvingKey

    def run(
        self, settings: Settings, partitions: int, log_path: Path, activity_path: Path, recorder: Recorder
    ) -> Outcome:
        """Prove, record and verify. Ctrl-C ends the run early, and leaves both files whole."""
        device, circuit = self.budget.device, self.key.circuit
        plan = self.budget.plan(circuit, settings, partitions)
        with Arena(device) as memory:
            with step("Allocating buffers and warming up"):
                resources = Resources(memory, device, self.key, settings, plan)
                resources.phases.load()
                Pipeline(resources, Log(io.StringIO()), 1).run(lambda done: None)
            outcome, origin_ns = _timed_run(resources, partitions, log_path, recorder)
        if not outcome.activities:
            activity_path.unlink(missing_ok=True)  # an earlier run's, which would be taken for this one's
        else:
            write_activity(activity_path, outcome.activities, origin_ns, circuit.vector_bytes)
        with step("Verifying"):
            self._verify(outcome.proofs)
        return outcome

    def _verify(self, proofs: dict[int, Proof]) -> None:
        for partition, proof in sorted(proofs.items()):
            if not self.key.verifying_key.accepts(proof):
                raise GapscopeError(
                    f"the proof of partition {partition} does not verify, so the run's timings are void. "
                    "Test the card and the host's memory; if both are sound, report a bug in gapscope."
                )


def _timed_run(
    resources: Resources, partitions: int, log_path: Path, recorder: Recorder
) -> tuple[Outcome, int]:
    device = resources.device
    activities: list[Activity] = []
    why_not_cupti = why_no_activity = None

    def stop(recording: Recording) -> None:
        nonlocal activities, why_no_activity
        try:
            activities = recording.stop()
        except RecordingError as problem:
            why_no_activity = str(problem)

    with ExitStack() as stack:
        if isinstance(device, CudaDevice) and recorder is not Recorder.NONE:
            recording, why_not_cupti = start_recording(device, recorder)
            stack.callback(stop, recording)
            recorder = recording.method
        else:
            recorder = Recorder.NONE
        stack.enter_context(
            contending(device.host, resources.contended, resources.settings.contention_threads)
        )
        update = stack.enter_context(step("Proving"))
        gc.disable()  # a collection would stall whichever thread holds the GPU lock
        stack.callback(gc.enable)
        try:
            with log_path.open("w", encoding="utf-8") as file:
                log = Log(file)
                _describe(log, resources, recorder)
                pipeline = Pipeline(resources, log, partitions)
                with _stopping_on_interrupt(pipeline) as interrupt:
                    pipeline.run(lambda done: update(f"{done} of {partitions} partitions"))
                if interrupt.is_set():
                    log.info("cuzk_daemon", "received SIGINT, shutting down")
                log.info("cuzk_daemon", "cuzk-daemon stopped")
        except OSError as problem:
            raise GapscopeError(
                f"cannot write {log_path}: {problem.strerror}. Choose another folder."
            ) from problem
    outcome = Outcome(
        pipeline.proofs, recorder, activities, interrupt.is_set(), why_not_cupti, why_no_activity
    )
    return outcome, log.origin_ns


@contextmanager
def _stopping_on_interrupt(pipeline: Pipeline) -> Iterator[threading.Event]:
    """An exception at this point would free buffers that native threads are still using."""
    interrupt = threading.Event()

    def handle(*_: object) -> None:
        interrupt.set()
        pipeline.stop()

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, previous)


def _describe(log: Log, resources: Resources, recorder: Recorder) -> None:
    device, settings, srs_bytes = resources.device, resources.settings, resources.key.srs.size
    share = resources.phases.resident.size / srs_bytes
    srs = (
        "prefetched" if resources.plan.prefetch else {0.0: "streamed", 1.0: "resident"}.get(share, "partial")
    )
    log.prover(
        version=LOG_VERSION,
        lock=settings.lock,
        b_g2=settings.b_g2,
        srs=srs,
        resident_share=f"{share:.4g}",
        srs_bytes=srs_bytes,
        chunk_bytes=resources.key.srs.chunk_bytes,
        vector_buffers=resources.plan.vector_buffers,
        pack_threads=resources.plan.pack_threads,
        h_multiples=resources.phases.multiples.windows.count if resources.phases.multiples else 0,
        upload=settings.upload,
        device=device.kind,
        gpu_name="_".join(device.name.split()),
        gpu_memory_mib=device.memory_bytes >> 20,
        memory_limit_mib=settings.memory_limit_mib or 0,
        activity=recorder,
        log_domain=resources.key.circuit.log_domain,
        gpu_workers=settings.gpu_workers,
        synthesis=settings.synthesis,
        synthesis_workers=settings.synthesis_workers,
        prep_threads=settings.prep_threads,
        b_g2_threads=settings.b_g2_threads or machine.cores(),
        contention_threads=settings.contention_threads,
        cores=machine.cores(),
    )
