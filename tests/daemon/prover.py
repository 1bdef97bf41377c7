"""One call through the C++ prover: its lock, its CPU thread and its GPU phases."""

from tests.daemon.process import Process


class Prover(Process):
    def __init__(self, config):
        super().__init__(config)
        self.held = set()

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
