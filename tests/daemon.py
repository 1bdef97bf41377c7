"""A make-believe cuzk daemon: it writes logs in any dialect, and remembers what really happened.

It shares no code with gapscope, so tests can hold the stitcher and the attribution to its record.
"""

import heapq
import itertools
import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import SimpleNamespace

DIALECTS = ("whole-lock", "narrow-lock", "prestage", "split", "ntt-detail", "lock-timed")
EPOCH = datetime(2026, 3, 13, 10)


@dataclass
class Job:
    id: str
    partitions: int | None = 10  # None: a whole-job proof
    arrive_ms: float = 0
    kind: str = "porep-c2"
    circuits: int = 1
    fails_at: int | None = None  # this partition's GPU call panics


def porep_jobs(count, every_ms=0):
    return [Job(f"porep-1000-{n}", arrive_ms=n * every_ms) for n in range(count)]


@dataclass
class Config:
    """Durations are in ms: a mean that `jitter` varies, or a function of (rng, call)."""

    dialect: str = "lock-timed"
    gpus: int = 1
    workers: int = 2
    jobs: list = field(default_factory=lambda: porep_jobs(3))
    slots: int = 16
    budget: int = 24  # partitions in flight
    dispatch_gap: float = 0  # the pacer, if above 0
    srs_load: float = 0
    pinned: object = True  # or a function of the call
    constraints: int = 130_278_869
    jitter: float = 0.15
    seed: int = 1
    synth: object = 9000
    pageable_upload: object = 1900
    pinned_upload: object = 295
    last_ntts: object = 148
    msm: object = 1125
    batch: object = 830
    tail: object = 85
    prep: object = 1500
    b_g2: object = 500
    pin: object = 700  # prestage and split pin on every call
    free: object = 0  # after the unlock
    tracker: object = 0
    idle_gpus: tuple = ()  # their workers never start


class Signal:
    def __init__(self):
        self.waiters = []


class Daemon:
    def __init__(self, config):
        self.c, self.rng = config, random.Random(config.seed)
        self.level = DIALECTS.index(config.dialect)
        self.now, self.agenda, self.tick = 0.0, [], itertools.count()
        self.lines, self.calls, self.queue, self.pending = [], [], [], []
        self.changed, self.held, self.failed = Signal(), set(), set()
        self.synthesising = self.in_flight = 0
        self.hinted = False
        self.start()
        while self.agenda:
            self.now, _, process = heapq.heappop(self.agenda)
            step = next(process, None)
            if isinstance(step, Signal):
                step.waiters.append(process)
            elif step is not None:
                self.spawn(process, step)

    @property
    def text(self):
        return "".join(line + "\n" for line in self.lines)

    def spawn(self, process, delay=0.0):
        heapq.heappush(self.agenda, (self.now + delay, next(self.tick), process))

    def notify(self):
        waiters, self.changed.waiters = self.changed.waiters, []
        self.rng.shuffle(waiters)  # the mutex is unfair
        for process in waiters:
            self.spawn(process, 0.02)

    def until(self, condition):
        while not condition():
            yield self.changed

    def draw(self, name, call):
        value = getattr(self.c, name)
        if callable(value):
            return value(self.rng, call)
        return value * (1 + self.c.jitter * self.rng.uniform(-1, 1))

    def trace(self, text, level="INFO", span=""):
        stamp = (EPOCH + timedelta(milliseconds=self.now)).isoformat(timespec="microseconds")
        self.lines.append(f"{stamp}Z {level:>5} {span}cuzk_core::{text}")

    def timeline(self, event, call, *details):
        part = [] if call.partition is None else [f"partition={call.partition}"]
        worker = [f"worker={call.worker}"] if event in ("GPU_PICKUP", "GPU_START", "GPU_END") else []
        if call.partition is None and event in ("SYNTH_START", "GPU_QUEUE"):
            part = [f"kind={call.job.kind}" if event == "SYNTH_START" else "monolithic"]
        self.lines.append(
            f"TIMELINE,{int(self.now)},{event},{call.job.id},{','.join([*worker, *part, *details])}"
        )

    def timing(self, call=None, prefix="", **fields):
        if call:
            call.logged |= {name: int(value) for name, value in fields.items()}
        self.lines.append(f"CUZK_TIMING: {prefix}" + " ".join(f"{k}={int(v)}" for k, v in fields.items()))

    def start(self):
        c = self.c
        per_gpu = 1 if self.level == 0 else c.workers
        total, gpus = c.gpus * per_gpu, list(range(c.gpus))
        self.trace("engine: starting cuzk engine pipeline_enabled=true")
        counts = f"num_gpus={c.gpus} gpu_workers_per_device={per_gpu} total_workers={total}"
        self.trace(
            f"engine: initializing GPU workers {counts if self.level else f'num_workers={total}'} gpus={gpus}"
        )
        if self.level == 5:
            self.trace(
                "engine: starting pipeline: synthesis task + GPU workers (budget-gated) "
                f"max_partitions_in_budget={c.budget} synth_worker_count={c.slots} num_gpus={total}"
            )
        if c.dispatch_gap:
            self.trace("engine: GPU queue target dispatch pacer enabled gpu_queue_target=2")
        for worker in range(total):
            if worker // per_gpu not in c.idle_gpus:
                self.spawn(self.gpu_worker(worker, worker // per_gpu))
        for order, job in enumerate(c.jobs):
            self.spawn(self.accept(order, job), job.arrive_ms)
        self.spawn(self.dispatch())

    def accept(self, order, job):
        self.trace(
            f"scheduler: job enqueued job_id={job.id} proof_kind={job.kind} priority=1 queue_position=0"
        )
        for partition in [None] if job.partitions is None else range(job.partitions):
            call = SimpleNamespace(job=job, order=order, partition=partition, accepted=self.now, logged={})
            call.daemon, call.pickup, call.end, call.lock = self, None, None, None
            self.pending.append(call)
            self.calls.append(call)
        self.notify()
        yield 0

    def dispatch(self):
        c, last_job = self.c, None
        while True:
            yield from self.until(
                lambda: self.pending and self.synthesising < c.slots and self.in_flight < c.budget
            )
            call = self.pending.pop(0)
            if c.srs_load and call.job is not last_job:
                yield c.srs_load
                self.trace(
                    f"srs_manager: SRS loaded successfully circuit_id=porep-32g elapsed_ms={int(c.srs_load)}"
                )
            last_job = call.job
            self.synthesising, self.in_flight = self.synthesising + 1, self.in_flight + 1
            self.spawn(self.synthesise(call))
            yield c.dispatch_gap

    def synthesise(self, call):
        began, warm = self.now, self.hinted
        self.timeline("SYNTH_START", call)
        yield self.draw("synth", call)
        if not self.hinted and self.c.constraints:
            self.trace(
                "pipeline: cached synthesis capacity hint circuit_id=porep-32g "
                f"num_constraints={self.c.constraints}"
            )
        self.hinted = True
        wanted = self.c.pinned(call) if callable(self.c.pinned) else self.c.pinned
        call.pinned = self.level in (2, 3) or (
            self.level == 5 and wanted and warm and call.partition is not None
        )
        took = f"synth_ms={int(self.now - began)}"
        if call.partition is not None:
            pinned = f" is_pinned={str(call.pinned).lower()}" * (self.level == 5)
            span = f'synthesize_partition{{job_id="{call.job.id}" partition={call.partition}}}: '
            self.trace(
                f"pipeline: partition synthesis complete partition={call.partition} {took}{pinned}", span=span
            )
        self.timeline("SYNTH_END", call, took)
        self.timeline("GPU_QUEUE" if self.level == 5 else "CHAN_SEND", call)
        call.queued = self.now
        self.queue.append(call)
        self.synthesising -= 1
        self.notify()

    def gpu_worker(self, worker, gpu):
        while True:
            yield from self.until(lambda: self.queue)
            call = min(self.queue, key=lambda each: (each.order, each.partition or 0))
            self.queue = [each for each in self.queue if each is not call]
            call.worker, call.gpu, call.pickup = worker, gpu, self.now
            self.timeline("GPU_PICKUP", call)
            if call.order in self.failed:
                self.in_flight -= 1
                self.notify()
            else:
                yield from self.prove(call)

    def prove(self, call):
        part = "None" if call.partition is None else f"Some({call.partition})"
        who = f"worker_id={call.worker} partition={part}"
        span = (
            f"gpu_worker{{worker_id={call.worker} gpu={call.gpu} job_id={call.job.id} "
            f"proof_kind={call.job.kind} batch_size={call.job.circuits} partition={part}}}: "
        )
        yield (tracker := self.draw("tracker", call)) + 0.05
        if self.level == 5:
            fields = (
                f"status_ms=0 fail_check_ms={int(tracker)} mark_busy_ms=0 total_overhead_ms={int(tracker)}"
            )
            self.trace(f"engine: GPU_TIMING hot_path pre-prove overhead {who} {fields}", span=span)
        self.timeline("GPU_START", call)
        call.start = self.now
        if call.job.fails_at is not None and call.job.fails_at == call.partition:
            yield 5
            self.trace(
                'engine: GPU prove start task panicked error=task 9 panicked: "out of memory"', "ERROR", span
            )
            self.failed.add(call.order)
            self.in_flight -= 1
            self.notify()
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

    def take_lock(self, call):
        call.lock_name = call.gpu if self.level else 0
        yield from self.until(lambda: call.lock_name not in self.held)
        self.held.add(call.lock_name)
        call.lock = self.now

    def drop_lock(self, call):
        self.held.remove(call.lock_name)
        call.unlock = self.now
        self.notify()

    def cpu_thread(self, call):
        yield (prep := self.draw("prep", call))
        self.timing(call, prep_msm_ms=prep)
        call.prep_end = self.now
        self.notify()
        yield (b_g2 := self.draw("b_g2", call))
        self.timing(call, b_g2_msm_ms=b_g2, num_circuits=call.job.circuits)
        call.b_g2_end = self.now
        self.notify()

    def cpp_call(self, call):
        if self.level == 0:
            yield from self.take_lock(call)
        call.entry, call.prep_end, call.b_g2_end = self.now, None, None
        yield 0.2
        self.timing(split_vectors_ms=0, setup_to_split_ms=0)
        self.spawn(self.cpu_thread(call))
        if self.level in (2, 3):
            yield self.draw("pin", call)
        asked = self.now
        if self.level:
            yield from self.take_lock(call)
        if self.level == 5:
            self.timing(call, pre_lock_cpu_ms=asked - call.entry, mutex_wait_ms=self.now - asked)
        if self.level in (2, 3):
            yield 18
            self.timing(prefix="prestage_setup=ok ", domain=2**27, lot_of_memory=1, total_ps_ms=18)
        yield from self.gpu_phases(call)
        call.phases_end = self.now
        yield 1.5
        if self.level == 5:
            self.timing(call, mutex_held_ms=self.now - call.lock, total_start_fn_ms=self.now - call.entry)
        if self.level:
            self.drop_lock(call)

    def gpu_phases(self, call):
        began, tid = self.now, "gpu_tid=0 "
        for _ in range(call.job.circuits):
            upload = self.draw("pinned_upload" if call.pinned else "pageable_upload", call)
            last, msm = self.draw("last_ntts", call), self.draw("msm", call)
            issue, sync = (1, upload + last) if call.pinned else (upload, last)
            yield issue + sync + msm
            if self.level >= 4:
                self.lines.append(
                    f"CUZK_NTT_H: d_b_alloc=0ms ntt_kernels={int(issue)}ms "
                    f"coset_intt_sync={int(sync)}ms msm_init=0ms "
                    f"msm_invoke={int(msm)}ms msm_dtor=0ms total={int(issue + sync + msm)}ms"
                )
        self.timing(call, tid, ntt_msm_h_ms=self.now - began)
        call.barrier_start = self.now
        yield from self.until(lambda: call.prep_end is not None)
        call.barrier_end = self.now
        if self.level == 5:
            self.timing(call, tid, barrier_wait_ms=self.now - call.barrier_start)
        yield (batch := self.draw("batch", call) * call.job.circuits)
        self.timing(call, tid, batch_add_ms=batch)
        yield (tail := self.draw("tail", call) * call.job.circuits)
        self.timing(call, tid, tail_msm_ms=tail, gpu_total_ms=self.now - began)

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
        if self.level == 5:
            took = int(self.now - returned)
            fields = f"finish_ms={took} drop_res_ms=0 lock_wait_ms=0 process_ms=0 total_ms={took}"
            head = f"partition {who}" if call.partition is not None else f"monolithic worker_id={call.worker}"
            self.trace(f"engine: FIN_TIMING finalizer {head} {fields}")
        self.timing(async_dealloc_ms=200)
        self.in_flight -= 1
        self.notify()

    @property
    def proved(self):
        return sorted((call for call in self.calls if call.end is not None), key=lambda call: call.start)

    def true_causes(self, gpu):
        """By the definitions, instant by instant. `locked` stands for the four estimated causes."""
        own = [call for call in self.proved if call.gpu == gpu]
        first, last = min(call.start for call in own), max(call.end for call in own)
        times = {v for call in self.calls for k, v in vars(call).items() if isinstance(v, float)}
        edges = sorted({first, last} | {time for time in times if first < time < last})
        totals = dict.fromkeys(("locked", "barrier_wait", "cpu_msm", "handoff", "starved", "no_work"), 0.0)
        for start, end in itertools.pairwise(edges):
            totals[self.cause_at((start + end) / 2, own)] += end - start
        return totals

    def cause_at(self, t, own):
        if any(call.barrier_start <= t < call.barrier_end for call in own):
            return "barrier_wait"
        waits = self.level <= 2 and any(call.phases_end <= t < call.b_g2_end for call in own)
        if any(call.lock <= t < call.unlock for call in own):
            return "cpu_msm" if waits and self.level == 0 else "locked"
        on_way = any(call.pickup <= t < call.lock for call in own)
        queued = any(call.queued <= t < call.pickup for call in self.calls)
        if waits and queued and not on_way:
            return "cpu_msm"
        if on_way or queued:
            return "handoff"
        return "starved" if any(call.accepted <= t < call.queued for call in self.calls) else "no_work"


def simulate(**settings):
    return Daemon(Config(**settings))
