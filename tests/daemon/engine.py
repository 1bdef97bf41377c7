"""The Rust engine: scheduler, memory budget, synthesis, the GPU queue, workers and finalizers."""

from collections import Counter, deque
from math import inf
from types import SimpleNamespace

from tests.daemon.config import CIRCUITS
from tests.daemon.prover import Prover
from tests.daemon.truth import Truth

CUDA_ERROR = 'cudaStreamSynchronize(stream)@sppark/util/gpu_t.cuh:158 failed: "out of memory"'


class Daemon(Prover, Truth):
    def __init__(self, config):
        super().__init__(config)
        self.calls, self.queue, self.pending, self.pending_whole = [], [], deque(), deque()
        self.synthesising = self.in_flight = 0
        self.hinted, self.failed, self.skipped, self.filled = set(), set(), set(), Counter()
        self.finished_ms = {}  # by the job's place in the list, when its proof was delivered
        self.tracker_free_ms, self.last_job = 0.0, None
        self.slots = max(2, min(config.slots, config.budget)) if self.level == 5 else config.slots
        self.start()
        self.run()
        if config.stops:
            self.trace("cuzk_daemon: received SIGINT, shutting down", crate="")
            self.trace("cuzk_daemon: cuzk-daemon stopped", crate="")

    def start(self):
        c = self.c
        per_gpu = 1 if self.level == 0 else c.workers
        total, gpus = c.gpus * per_gpu, list(range(c.gpus))
        self.trace("cuzk_daemon: cuzk-daemon starting", crate="")
        self.trace("engine: starting cuzk engine pipeline_enabled=true")
        counts = f"num_gpus={c.gpus} gpu_workers_per_device={per_gpu} total_workers={total}"
        self.trace(
            f"engine: initializing GPU workers {counts if self.level else f'num_workers={total}'} gpus={gpus}"
        )
        if self.level == 5:
            self.trace(
                "engine: starting pipeline: synthesis task + GPU workers (budget-gated) "
                f"max_partitions_in_budget={c.budget} synth_worker_count={self.slots} num_gpus={total}"
            )
        if c.dispatch_gap:
            self.trace("engine: GPU queue target dispatch pacer enabled gpu_queue_target=2")
        for worker in range(total):
            if worker // per_gpu not in c.idle_gpus:
                self.spawn(self.gpu_worker(worker, worker // per_gpu))
        for order, job in enumerate(c.jobs):
            self.spawn(self.accept(order, job), job.arrive_ms)
        self.spawn(self.dispatch())
        if any(job.partitions is None for job in c.jobs):
            self.spawn(self.dispatch_whole_jobs())

    def accept(self, order, job):
        for job_id in (job.id, *job.batched):
            self.trace(
                f"scheduler: job enqueued job_id={job_id} proof_kind={job.kind} priority=Normal "
                "queue_position=0"
            )
        if job.partitions is not None:
            self.trace(
                f"engine: dispatching per-partition {'SnapDeals ' * (job.kind == 'snap-update')}synthesis "
                f"(budget-gated) job_id={job.id} num_partitions={job.partitions} "
                f"budget_available_gib={14 * max(self.room, 0)}"
            )
        for partition in [None] if job.partitions is None else range(job.partitions):
            call = SimpleNamespace(job=job, order=order, partition=partition, accepted=self.now, logged={})
            call.daemon, call.queued = self, inf
            call.pickup = call.end = call.lock = call.lost = None
            (self.pending_whole if partition is None else self.pending).append(call)
            self.calls.append(call)
        self.notify()
        yield 0

    @property
    def room(self):
        """Partitions that still fit the budget."""
        return self.c.budget - self.c.resident - self.in_flight

    def dispatch(self):
        def may_start():
            return self.synthesising < self.slots and self.room > 0

        while True:
            yield from self.until(lambda: self.pending)
            # Memory is reserved ahead of a slot, so a wait for it is logged even where slots are the limit.
            if not may_start() and self.room < min(len(self.pending), self.slots + 1):
                self.log_budget_wait()
            yield from self.until(may_start)
            call = self.pending.popleft()
            if call.order in self.skipped:
                call.queued = call.pickup = self.now
                self.trace(f"engine: skipping synthesis for failed job {self.named(call)}")
                continue
            yield from self.load_srs(call)
            self.synthesising, self.in_flight = self.synthesising + 1, self.in_flight + 1
            self.spawn(self.synthesise(call))
            yield self.c.dispatch_gap

    def dispatch_whole_jobs(self):
        """One at a time, in the dispatcher itself, so they wait for no synthesis slot."""
        while True:
            yield from self.until(lambda: self.pending_whole and self.room > 0)
            self.in_flight += 1
            yield from self.synthesise(self.pending_whole.popleft())

    def log_budget_wait(self):
        if self.level == 5 and self.c.debug:
            fields = f"needed_gib=14 available_gib=7 total_gib={14 * self.c.budget}"
            self.trace(f"memory: waiting for budget (acquire blocked) {fields}", "DEBUG")
        if self.level == 5 and self.hinted:
            self.trace("pinned_pool: pinned pool: freed buffer (evictor) freed_gib=3.88 total_freed_gib=3.88")

    def load_srs(self, call):
        if self.c.srs_load and call.job is not self.last_job:
            circuit = f"circuit_id={CIRCUITS.get(call.job.kind, CIRCUITS['porep-c2'])[0]}"
            self.trace(
                f"srs_manager: loading SRS from disk {circuit} path=params/v28.params file_size_gib=44"
            )
            yield self.c.srs_load
            self.trace(f"srs_manager: SRS loaded successfully {circuit} elapsed_ms={int(self.c.srs_load)}")
        self.last_job = call.job

    @staticmethod
    def named(call):
        return f"job_id={call.job.id} partition={call.partition}"

    def synthesise(self, call):
        job, is_whole = call.job, call.partition is None
        circuit, constraints = CIRCUITS.get(job.kind, CIRCUITS["porep-c2"])
        constraints = constraints or self.c.constraints
        began, warm = self.now, circuit in self.hinted
        span = f'synthesize_partition{{job_id="{job.id}" partition={call.partition or 0}}}: '
        self.timeline("SYNTH_START", call)
        if self.level == 5 and not warm:
            first = "no capacity hint cached \u2014 first synthesis will grow organically"
            self.trace(f"pipeline: {first} circuit_id={circuit}", span=span)
        yield self.draw("synth", call)
        self.synthesising -= not is_whole
        if job.synthesis_fails_at is not None and job.synthesis_fails_at == call.partition:
            error = "error=an assignment for a variable could not be computed"
            self.trace(f"engine: partition synthesis failed {error} {self.named(call)}", "ERROR")
            call.queued = call.pickup = self.now
            self.failed.add(call.order)
            self.skipped.add(call.order)
            self.release()
            return
        if circuit not in self.hinted and constraints:
            self.trace(
                f"pipeline: cached synthesis capacity hint circuit_id={circuit} num_constraints={constraints}"
            )
        self.hinted.add(circuit)
        wanted = self.c.pinned(call) if callable(self.c.pinned) else self.c.pinned
        may_pin = self.level == 5 and warm and not is_whole
        call.pinned = self.level in (2, 3) or (may_pin and wanted)
        if may_pin and not wanted:
            fallback = "pinned pool checkout FAILED \u2014 falling back to unpinned"
            self.trace(f"pipeline: {fallback} num_constraints={constraints} pool_free=0", "WARN", span)
        took = f"synth_ms={int(self.now - began)}"
        if is_whole:
            yield from self.load_srs(call)
        else:
            pinned = f" is_pinned={str(call.pinned).lower()}" * (self.level == 5)
            self.trace(
                f"pipeline: partition synthesis complete partition={call.partition} {took}{pinned}", span=span
            )
        self.timeline("SYNTH_END", call, took)
        self.enqueue(call)

    def enqueue(self, call):
        self.timeline("GPU_QUEUE" if self.level == 5 else "CHAN_SEND", call)
        call.queued = self.now
        if call.partition is None and self.level == 5:  # every whole job has the same key
            for overwritten in [each for each in self.queue if each.partition is None]:
                overwritten.lost, self.in_flight = self.now, self.in_flight - 1
            self.queue = [each for each in self.queue if each.partition is not None]
        self.queue.append(call)
        self.notify()

    def release(self):
        self.in_flight -= 1
        self.notify()

    def gpu_worker(self, worker, gpu):
        def rank(call):
            return call.partition is not None or self.level < 5, call.order, call.partition or 0

        while True:
            yield from self.until(lambda: self.queue)
            call = min(self.queue, key=rank)
            self.queue = [each for each in self.queue if each is not call]
            call.worker, call.gpu, call.pickup = worker, gpu, self.now
            self.timeline("GPU_PICKUP", call)
            if call.order in self.skipped:
                self.trace(f"engine: skipping GPU prove for failed partitioned job {self.named(call)}")
                self.release()
            else:
                yield from self.prove(call)

    def prove(self, call):
        part = "None" if call.partition is None else f"Some({call.partition})"
        who = f"worker_id={call.worker} partition={part}"
        span = (
            f"gpu_worker{{worker_id={call.worker} gpu={call.gpu} job_id={call.job.id} "
            f"proof_kind={call.job.kind} batch_size={1 + len(call.job.batched)} partition={part}}}: "
        )
        tracker = self.draw("tracker", call) + max(self.tracker_free_ms - self.now, 0)
        yield tracker + 0.05
        if self.level == 5:
            fields = (
                f"status_ms=0 fail_check_ms={int(tracker)} mark_busy_ms=0 total_overhead_ms={int(tracker)}"
            )
            self.trace(f"engine: GPU_TIMING hot_path pre-prove overhead {who} {fields}", span=span)
        self.timeline("GPU_START", call)
        call.start = self.now
        if call.job.fails_at is not None and call.job.fails_at == call.partition:
            yield 5
            self.lines += [
                "thread 'tokio-runtime-worker' (15808) panicked at bellperson/src/lib.rs:194:18:",
                CUDA_ERROR,
            ]
            self.trace("engine: GPU prove start task panicked error=task 9 panicked", "ERROR", span)
            self.failed.add(call.order)
            self.release()
            return
        yield from self.cpp_call(call)
        if self.level <= 2:
            yield from self.finish(call)
            return
        yield self.draw("free", call)
        if self.level == 5:
            took = int(self.now - call.start)
            self.trace(
                f"engine: GPU_TIMING spawn_blocking prove_start {who} spawn_to_enter_ms=0 "
                f"prove_start_ms={took}"
            )
            fields = f"total_pre_prove_ms={int(self.now - call.pickup)} spawn_blocking_wall_ms={took}"
            self.trace(f"engine: GPU_TIMING prove_start returned {who} {fields}", span=span)
        self.spawn(self.finish(call, who))

    def finish(self, call, who=None):
        returned = self.now
        yield from self.until(lambda: call.b_g2_end is not None)
        yield 2
        if self.level <= 2:
            self.timing(epilogue_ms=2, pre_destructor_ms=self.now - call.entry)
            if self.level == 0:
                self.drop_lock(call)
            yield self.draw("free", call)
        call.end = self.now
        call.logged["gpu_ms"] = int(self.now - call.start)
        self.timeline("GPU_END", call, f"gpu_ms={call.logged['gpu_ms']}")
        self.release()
        took, waited, trim = int(self.now - returned), 0, 0
        if self.c.trim and call.partition is not None:
            waited, trim = int(max(self.tracker_free_ms - self.now, 0)), int(self.draw("trim", call))
            self.tracker_free_ms = self.now + waited + trim
            yield waited + trim
            if self.level == 5:
                trimmed = f"{self.named(call)} malloc_trim_ms={trim}"
                self.trace(f"engine: FIN_TIMING malloc_trim (success path) {trimmed}")
        self.deliver(call)
        if self.level == 5:
            fields = (
                f"finish_ms={took} drop_res_ms=0 lock_wait_ms={waited} process_ms={trim} "
                f"total_ms={took + waited + trim}"
            )
            head = f"partition {who}" if call.partition is not None else f"monolithic worker_id={call.worker}"
            self.trace(f"engine: FIN_TIMING finalizer {head} {fields}")
        self.timing(async_dealloc_ms=200)

    def deliver(self, call):
        job, total = call.job, f"total_ms={int(self.now - call.accepted)}"
        self.filled[call.order] += 1
        if call.partition is not None:
            self.trace(
                f"engine: partition GPU prove complete {self.named(call)} gpu_ms={call.logged['gpu_ms']}"
            )
        if call.order in self.failed or self.filled[call.order] < (job.partitions or 1):
            return
        self.finished_ms[call.order] = self.now
        if call.partition is not None:
            done = "Phase 7: all partitions complete, proof assembled"
            self.trace(f"engine: {done} job_id={job.id} proof_len=1920 {total}")
        elif job.batched:
            for job_id in (job.id, *job.batched):
                self.trace(
                    f"engine: sector proof delivered from batch job_id={job_id} proof_len=1920 {total}"
                )
        else:
            self.trace(f"engine: proof completed successfully (pipeline) proof_len=192 {total}")
