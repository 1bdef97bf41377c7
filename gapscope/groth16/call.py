"""One trip through the prover, with the lock, the threads and the timing lines of cuzk's.

caller   [upload, wait for prep]  lock   NTTs, H MSM   barrier   batch add   tail MSMs  unlock
prep     scan -------------------------------------------^  b_g2 ------------------------------> finish

With prefetching, a third thread issues the batch additions as soon as the lock is held and prep is done.
The batch add phase is then only the wait for what is left of them.
"""

import threading
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, closing

from gapscope.groth16 import machine
from gapscope.groth16.bls import G1, G2, seeded_scalar
from gapscope.groth16.log import Log, Stopwatch
from gapscope.groth16.msm import Terms, combine
from gapscope.groth16.resources import Resources
from gapscope.groth16.settings import BG2, Lock, Upload
from gapscope.groth16.uploads import SplitUploads, VectorUploads
from gapscope.groth16.verify import Proof
from gapscope.groth16.witness import Slot


class Call:
    _prepared: Future[None]
    _b_g2: Future[Terms]

    def __init__(self, resources: Resources, log: Log, threads: Executor, slot: Slot) -> None:
        self._resources, self._log, self._threads, self._slot = resources, log, threads, slot
        self._vectors = VectorUploads(resources.vectors, slot)
        self._splits = SplitUploads(slot, resources.phases.splits, resources.phases.copies)
        self._sums: dict[str, Terms] = {}
        self._prep_ms = 0

    def start(self, gpu_lock: threading.Lock) -> None:
        """All that the GPU worker does. After this the call needs only the CPU."""
        settings = self._resources.settings
        entry = Stopwatch()
        self._log.timing(split_vectors_ms=entry.total_ms(), setup_to_split_ms=entry.total_ms())
        if settings.lock is Lock.NARROW:
            self._start_cpu_work()
        with closing(self._vectors), ExitStack() as held:
            pre_lock_ms = self._upload_ahead() if settings.upload is Upload.OVERLAPPED else entry.total_ms()
            with self._resources.device.named_range("mutex_wait"):
                held.enter_context(gpu_lock)
            self._log.timing(pre_lock_cpu_ms=pre_lock_ms, mutex_wait_ms=entry.lap_ms() - pre_lock_ms)
            if settings.lock is Lock.WHOLE:
                self._start_cpu_work()
            self._gpu_phases(held)
            if settings.lock is Lock.WHOLE and settings.b_g2 is BG2.JOINED:
                self._b_g2.result()
            self._log.timing(mutex_held_ms=entry.lap_ms(), total_start_fn_ms=entry.total_ms())
        if settings.b_g2 is BG2.JOINED:
            self._b_g2.result()

    def finish(self) -> Proof:
        """Wait for b_g2 and assemble the proof."""
        host, key, sums = self._resources.device.host, self._resources.key, self._sums
        r, s = (seeded_scalar(key.seed, name, self._slot.partition) for name in "rs")
        fixed = key.fixed_points
        b_g2 = sums["b_g2"] + self._b_g2.result()
        a = combine(host, G1, [(1, fixed["alpha_g1"]), (r, fixed["delta_g1"]), *sums["a"]])
        b = combine(host, G2, [(1, fixed["beta_g2"]), (s, fixed["delta_g2"]), *b_g2])
        # C takes r * B - r * s * delta, which is r times B in G1 without its own blinding.
        unblinded_b = combine(host, G1, [(1, fixed["beta_g1"]), *sums["b_g1"]])
        c = combine(host, G1, [(s, G1.to_xyzz(a)), (r, G1.to_xyzz(unblinded_b)), *sums["h"], *sums["l"]])
        return Proof(a, b, c, self._slot.public_inputs())

    def _start_cpu_work(self) -> None:
        self._prepared = self._threads.submit(self._prep)
        self._b_g2 = self._threads.submit(self._b_g2_msm)

    def _prep(self) -> None:
        watch = Stopwatch()
        with self._resources.device.named_range("prep_msm"):
            self._slot.prep(self._resources.device.host, self._resources.settings.prep_threads)
        self._prep_ms = watch.total_ms()
        self._log.timing(prep_msm_ms=self._prep_ms)

    def _b_g2_msm(self) -> Terms:
        self._prepared.result()
        watch = Stopwatch()
        with self._resources.device.named_range("b_g2_msm"):
            terms = self._slot.b_g2(
                self._resources.device.host, self._resources.settings.b_g2_threads or machine.cores()
            )
        self._log.timing(b_g2_msm_ms=watch.total_ms(), num_circuits=1)
        return terms

    def _upload_ahead(self) -> int:
        """The time that it needed. A wait for the calls ahead to free a buffer counts as one for the lock."""
        pool, vectors = self._resources.vectors, self._vectors
        # A prefetching call keeps the link until its last kernels, which leave time for one vector.
        count = 1 if self._resources.plan.prefetch else min(3, pool.count - 1)
        watch, upload_ms = Stopwatch(), 0
        with self._resources.device.named_range("upload_ahead"):
            vectors.take_turn()
            for index in range(count):
                vectors.reserve()
                watch.lap_ms()
                pool.copies.stream.sleep_until(vectors.send(index).arrival)
                upload_ms += watch.lap_ms()
            self._prepared.result()
        return max(upload_ms, self._prep_ms)

    def _gpu_phases(self, held: ExitStack) -> None:
        phases, log, named_range = self._resources.phases, self._log, self._resources.device.named_range
        watch, prefetching = Stopwatch(), None
        self._vectors.take_turn()
        if self._resources.plan.prefetch:
            prefetching = self._threads.submit(self._prefetch_batch_add)
            held.callback(wait, [prefetching])  # even after a failure, its buffers are the lock holder's
        elif self._resources.settings.upload is Upload.OVERLAPPED:
            self._splits.send_all()
        with named_range("ntt_msm_h"):
            self._quotient_and_h_msm(prefetching)
        log.timing(gpu_tid=0, ntt_msm_h_ms=watch.lap_ms())
        with named_range("barrier_wait"):
            self._prepared.result()
        log.timing(gpu_tid=0, barrier_wait_ms=watch.lap_ms())
        with named_range("batch_add"):
            if prefetching:
                prefetching.result()
            else:
                phases.batch_adder.issue(self._splits)
            self._sums |= phases.batch_adder.results()
        log.timing(gpu_tid=0, batch_add_ms=watch.lap_ms())
        with named_range("tail_msm"):
            for name, terms in phases.tail_msms(self._splits).items():
                self._sums[name] += terms
        log.timing(gpu_tid=0, tail_msm_ms=watch.lap_ms(), gpu_total_ms=watch.total_ms())

    def _prefetch_batch_add(self) -> None:
        self._prepared.result()
        with self._resources.device.named_range("prefetch_batch_add"):
            self._resources.phases.batch_adder.issue(self._splits)
            self._splits.send_all()

    def _quotient_and_h_msm(self, prefetching: Future[None] | None) -> None:
        phases, watch = self._resources.phases, Stopwatch()
        phases.issue_transforms(self._vectors)
        if not prefetching:
            self._vectors.pass_turn()
        issue_ms = watch.lap_ms()
        phases.finish_transforms()
        sync_ms = watch.lap_ms()
        phases.issue_h_msm(self._vectors)
        if prefetching:  # the link is the next call's once both threads have sent their last points
            prefetching.add_done_callback(lambda _: self._vectors.pass_turn())
        self._sums["h"] = phases.h_msm_result()
        # The buffers outlive the call, so there is no allocation, set-up or teardown to time.
        self._log.ntt_h(
            d_b_alloc=0,
            ntt_kernels=issue_ms,
            coset_intt_sync=sync_ms,
            msm_init=0,
            msm_invoke=watch.lap_ms(),
            msm_dtor=0,
            total=watch.total_ms(),
        )
