"""cuzk's engine in small: synthesis workers, one queue, GPU workers that share a lock, and finalizers.

These threads only pass work along and write the log. Whatever takes time runs natively, off the GIL.
"""

import heapq
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gapscope.groth16.call import Call
from gapscope.groth16.circuit import INPUTS
from gapscope.groth16.log import ENGINE, JOB_ID, Log, Stopwatch
from gapscope.groth16.resources import Resources
from gapscope.groth16.settings import BG2, Synthesis, Upload
from gapscope.groth16.verify import Proof
from gapscope.groth16.witness import Slot

_THREADS_PER_SLOT = 3  # prep, b_g2 and the finalizer
_PIPELINE = "cuzk_core::pipeline"


class Pipeline:
    def __init__(self, resources: Resources, log: Log, partitions: int) -> None:
        self._resources, self._log, self._partitions = resources, log, partitions
        self.proofs: dict[int, Proof] = {}
        self._gpu_lock = threading.Lock()
        batch_add_threads = 1  # only the lock's holder prefetches
        self._cpu_threads = ThreadPoolExecutor(_THREADS_PER_SLOT * len(resources.slots) + batch_add_threads)
        self._changed = threading.Condition()  # guards all that follows
        self._free = list(resources.slots)
        self._queue: list[tuple[int, Slot]] = []
        self._started = 0
        self._has_logged_sizes = self._stopping = False
        self._failure: BaseException | None = None

    def run(self, on_progress: Callable[[int], None]) -> None:
        """Prove every partition, or those that are already with a GPU worker when `stop` is called."""
        settings = self._resources.settings
        self._log_start()
        with (
            self._cpu_threads,
            ThreadPoolExecutor(settings.gpu_workers + settings.synthesis_workers) as workers,
        ):
            try:
                for worker in range(settings.gpu_workers):
                    workers.submit(self._guarded, self._gpu_worker, worker)
                for _ in range(settings.synthesis_workers):
                    workers.submit(self._guarded, self._synthesis_worker)
                while not self._stopping and len(self.proofs) < self._partitions:
                    on_progress(len(self.proofs))
                    with self._changed:
                        self._changed.wait(timeout=0.1)
            finally:
                with self._changed:
                    self._stopping = True
                    self._changed.notify_all()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._stopping = True

    def _guarded(self, work: Callable[..., None], *arguments: object) -> None:
        try:
            work(*arguments)
        except BaseException as problem:
            self._failure = self._failure or problem
            self.stop()

    def _synthesis_worker(self) -> None:
        evaluated = self._resources.settings.synthesis is Synthesis.EVALUATED
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._free or self._stopping)
                if self._stopping or self._started == self._partitions:
                    return
                slot, partition = self._free.pop(), self._started
                self._started += 1
            self._log.timeline("SYNTH_START", partition=partition)
            watch = Stopwatch()
            with self._resources.device.named_range("synthesis"):
                slot.synthesise(self._resources.device.host, partition, evaluated)
            with self._changed:
                self._log_synthesis(partition, watch.total_ms())
                heapq.heappush(self._queue, (partition, slot))
                self._changed.notify_all()

    def _gpu_worker(self, worker: int) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._stopping)
                if self._stopping:
                    return
                _, slot = heapq.heappop(self._queue)
            self._prove(worker, slot)

    def _prove(self, worker: int, slot: Slot) -> None:
        log, partition = self._log, slot.partition
        worker_fields = {"worker_id": worker, "partition": f"Some({partition})"}
        span = (
            f"gpu_worker{{worker_id={worker} gpu=0 job_id={JOB_ID} proof_kind=porep-c2 batch_size=1 "
            f"partition=Some({partition})}}: {ENGINE}"
        )
        since_pickup = Stopwatch()
        log.timeline("GPU_PICKUP", worker=worker, partition=partition)
        # This engine has no job tracker to wait for, and no thread to hand the call to.
        waits = {
            "status_ms": 0,
            "fail_check_ms": 0,
            "mark_busy_ms": 0,
            "total_overhead_ms": since_pickup.total_ms(),
        }
        log.info(span, "GPU_TIMING hot_path pre-prove overhead", **worker_fields, **waits)
        since_start = Stopwatch()
        log.timeline("GPU_START", worker=worker, partition=partition)
        call = Call(self._resources, log, self._cpu_threads, slot)
        call.start(self._gpu_lock)
        call_ms = since_start.total_ms()
        log.info(
            ENGINE,
            "GPU_TIMING spawn_blocking prove_start",
            **worker_fields,
            spawn_to_enter_ms=0,
            prove_start_ms=call_ms,
        )
        totals = {
            "total_pre_prove_ms": since_pickup.total_ms(),
            "spawn_blocking_wall_ms": since_start.total_ms(),
        }
        log.info(span, "GPU_TIMING prove_start returned", **worker_fields, **totals)
        if self._resources.settings.b_g2 is BG2.JOINED:
            self._finalize(call, worker, slot, since_start)
        else:
            self._cpu_threads.submit(self._guarded, self._finalize, call, worker, slot, since_start)

    def _finalize(self, call: Call, worker: int, slot: Slot, since_start: Stopwatch) -> None:
        log, partition, watch = self._log, slot.partition, Stopwatch()
        proof = call.finish()
        gpu_ms = since_start.total_ms()
        log.timeline("GPU_END", worker=worker, partition=partition, gpu_ms=gpu_ms)
        finish_ms = watch.lap_ms()
        with self._changed:
            self._free.append(slot)
            self.proofs[partition] = proof
            filled = len(self.proofs)
            self._changed.notify_all()
        drop_ms = watch.lap_ms()
        log.timing(async_dealloc_ms=drop_ms)
        log.info(
            ENGINE,
            "partition GPU prove complete",
            job_id=JOB_ID,
            partition=partition,
            gpu_ms=gpu_ms,
            filled=filled,
        )
        times = {
            "finish_ms": finish_ms,
            "drop_res_ms": drop_ms,
            "lock_wait_ms": 0,
            "process_ms": watch.lap_ms(),
        }
        worker_fields = {"worker_id": worker, "partition": f"Some({partition})"}
        log.info(
            ENGINE, "FIN_TIMING finalizer partition", **worker_fields, **times, total_ms=watch.total_ms()
        )

    def _log_start(self) -> None:
        log, settings, slots = self._log, self._resources.settings, len(self._resources.slots)
        workers = settings.gpu_workers
        log.engine_start()
        if settings.b_g2_threads:
            log.info(
                "cuzk_daemon", "set CUZK_GPU_THREADS for C++ groth16_pool", gpu_threads=settings.b_g2_threads
            )
        counts = {"num_gpus": 1, "gpu_workers_per_device": workers, "total_workers": workers}
        log.info(ENGINE, "initializing GPU workers", **counts, gpus=[0])
        for worker in range(workers):
            log.info(ENGINE, "pipeline GPU worker started", worker_id=worker, gpu=0, sub_id=worker)
        log.info(
            ENGINE,
            "starting pipeline: synthesis task + GPU workers (budget-gated)",
            configured_lookahead=1,
            max_partitions_in_budget=slots,
            effective_lookahead=slots,
            synth_worker_count=settings.synthesis_workers,
            num_gpus=workers,  # as in cuzk, where this field counts workers
        )
        log.info(
            ENGINE,
            "dispatching per-partition synthesis (budget-gated)",
            job_id=JOB_ID,
            num_partitions=self._partitions,
        )

    def _log_synthesis(self, partition: int, synth_ms: int) -> None:
        log = self._log
        if not self._has_logged_sizes:
            self._has_logged_sizes = True
            size = self._resources.key.circuit.constraints
            sizes = {"num_constraints": size, "num_aux": size - INPUTS, "num_inputs": INPUTS}
            log.info(_PIPELINE, "cached synthesis capacity hint", circuit_id="porep-reference", **sizes)
        span = f'synthesize_partition{{job_id="{JOB_ID}" partition={partition}}}: {_PIPELINE}'
        is_pinned = self._resources.settings.upload is not Upload.PAGEABLE
        log.info(
            span, "partition synthesis complete", partition=partition, synth_ms=synth_ms, is_pinned=is_pinned
        )
        log.timeline("SYNTH_END", partition=partition, synth_ms=synth_ms)
        log.timeline("GPU_QUEUE", partition=partition)
