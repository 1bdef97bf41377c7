"""One trip through the prover, with the lock, the threads and the timing lines of cuzk's.

caller   [upload, wait for prep]  lock   NTTs, H MSM   barrier   batch add   tail MSMs  unlock
prep     scan -------------------------------------------^  b_g2 ------------------------------> finish
"""

import threading
from concurrent.futures import Executor, Future
from contextlib import ExitStack

from gapscope.prover import machine
from gapscope.prover.bls import G1, G2, seeded_scalar
from gapscope.prover.log import Log, Stopwatch
from gapscope.prover.msm import Terms, combine
from gapscope.prover.phases import Transfer
from gapscope.prover.rig import Rig
from gapscope.prover.settings import BG2, Lock, Upload
from gapscope.prover.verify import Proof
from gapscope.prover.witness import Slot


class Call:
    _prepared: Future[None]
    _b_g2: Future[Terms]

    def __init__(self, rig: Rig, log: Log, threads: Executor, worker: int, slot: Slot) -> None:
        self._rig, self._log, self._threads, self._worker, self._slot = rig, log, threads, worker, slot
        self._sums: dict[str, Terms] = {}

    def start(self, gpu_lock: threading.Lock) -> None:
        """All that the GPU worker does. After this the call needs only the CPU."""
        rig, settings = self._rig, self._rig.settings
        entry = Stopwatch()
        transfer = Transfer(rig.key.circuit, self._slot, rig.inputs[self._worker], rig.uploads[self._worker])
        self._log.timing(split_vectors_ms=entry.total_ms(), setup_to_split_ms=entry.total_ms())
        if settings.lock is Lock.NARROW:
            self._start_cpu_work()
        if settings.upload is Upload.OVERLAPPED:
            self._upload_ahead(transfer)
        pre_lock_ms = entry.lap_ms()
        with ExitStack() as held:
            with rig.device.named_range("mutex_wait"):
                held.enter_context(gpu_lock)
            self._log.timing(pre_lock_cpu_ms=pre_lock_ms, mutex_wait_ms=entry.lap_ms())
            if settings.lock is Lock.WHOLE:
                self._start_cpu_work()
            self._gpu_phases(transfer)
            if settings.lock is Lock.WHOLE and settings.b_g2 is BG2.JOINED:
                self._b_g2.result()
            self._log.timing(mutex_held_ms=entry.lap_ms(), total_start_fn_ms=entry.total_ms())
        if settings.b_g2 is BG2.JOINED:
            self._b_g2.result()

    def finish(self) -> Proof:
        """Wait for b_g2 and assemble the proof."""
        host, key, sums = self._rig.device.host, self._rig.key, self._sums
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
        with self._rig.device.named_range("prep_msm"):
            self._slot.prep(self._rig.device.host, self._rig.settings.prep_threads)
        self._log.timing(prep_msm_ms=watch.total_ms())

    def _b_g2_msm(self) -> Terms:
        self._prepared.result()
        watch = Stopwatch()
        with self._rig.device.named_range("b_g2_msm"):
            terms = self._slot.b_g2(self._rig.device.host, self._rig.settings.b_g2_threads or machine.cores())
        self._log.timing(b_g2_msm_ms=watch.total_ms(), num_circuits=1)
        return terms

    def _upload_ahead(self, transfer: Transfer) -> None:
        with self._rig.device.named_range("upload_ahead"):
            for index in range(3):
                transfer.vector(index)
            self._prepared.result()
            for selection in self._slot.splits:
                transfer.ones(selection)
                transfer.tail(selection)
            self._rig.uploads[self._worker].doze()

    def _gpu_phases(self, transfer: Transfer) -> None:
        bench, log, named_range = self._rig.bench, self._log, self._rig.device.named_range
        watch = Stopwatch()
        with named_range("ntt_msm_h"):
            self._quotient_and_h_msm(transfer)
        log.timing(gpu_tid=0, ntt_msm_h_ms=watch.lap_ms())
        with named_range("barrier_wait"):
            self._prepared.result()
        log.timing(gpu_tid=0, barrier_wait_ms=watch.lap_ms())
        with named_range("batch_add"):
            self._sums |= bench.batch_add(transfer)
        log.timing(gpu_tid=0, batch_add_ms=watch.lap_ms())
        with named_range("tail_msm"):
            for name, terms in bench.tail_msms(transfer).items():
                self._sums[name] += terms
        log.timing(gpu_tid=0, tail_msm_ms=watch.lap_ms(), gpu_total_ms=watch.total_ms())

    def _quotient_and_h_msm(self, transfer: Transfer) -> None:
        bench, watch = self._rig.bench, Stopwatch()
        bench.transform_vectors(transfer)
        issue_ms = watch.lap_ms()
        bench.finish_quotient(transfer)
        sync_ms = watch.lap_ms()
        self._sums["h"] = bench.h_msm(transfer)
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
