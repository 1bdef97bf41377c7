"""How much memory a run may take on the card and on the host, and what it is best spent on."""

from dataclasses import dataclass, replace

from gapscope.groth16 import machine, multiples
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.device import Device
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.memory import MemoryCounter, MemoryPlan
from gapscope.groth16.resources import Resources
from gapscope.groth16.settings import MIN_LOG_DOMAIN, Settings, SrsPlace, Upload
from gapscope.groth16.srs import Srs
from gapscope.util.errors import GapscopeError

_SPARE_SLOTS = 2  # for partitions in the queue or with the finalizer
_MAX_VECTOR_BUFFERS = 6  # those of the lock's holder and of the next call
_PREFETCH_BUFFERS = 5  # their kernels last long enough to hide the next call's first vector
_HOST_SHARE = 0.9
_DRIVER_BYTES = 704 << 20  # CUDA's context, the kernels' code, CUPTI's buffers and the allocator's rounding
# The driver keeps the largest stack that a kernel has used, for each thread that the card can hold.
_SETUP_STACK_BYTES, _PROOF_STACK_BYTES = 7 << 10, 5 << 9


@dataclass(frozen=True)
class MemoryBudget:
    """Free memory, taken before the key is made."""

    device: Device
    device_bytes: int
    host_bytes: int

    @classmethod
    def on(cls, device: Device) -> "MemoryBudget":
        return cls(device, device.free_bytes(), int(machine.available_bytes() * _HOST_SHARE))

    def plan(self, circuit: Circuit, settings: Settings, partitions: int) -> MemoryPlan:
        """The least that can run, and then each thing that speeds it up, for as long as they fit."""
        plan = _smallest_plan(settings, min(2, partitions))
        if shortage := self._shortage(circuit, settings, plan):
            raise GapscopeError(
                f"domain 2^{circuit.log_domain} needs {shortage}. {self._remedy(circuit, settings)}"
            )

        def first_fitting(*plans: MemoryPlan) -> MemoryPlan:
            return next((each for each in plans if not self._shortage(circuit, settings, each)), plan)

        slots = min(settings.synthesis_workers + settings.gpu_workers + _SPARE_SLOTS, partitions)
        plan = first_fitting(*(replace(plan, slots=count) for count in range(slots, plan.slots, -1)))
        if plan.prefetch:
            plan = first_fitting(replace(plan, point_buffers=3))
        plan = first_fitting(replace(plan, vector_buffers=3))
        if plan.prefetch:
            plan = first_fitting(replace(plan, point_buffers=_PREFETCH_BUFFERS))

        srs_bytes = Srs(MemoryCounter(), circuit).size
        limit_bytes = _resident_limit_bytes(settings)
        if limit_bytes is None or limit_bytes >= srs_bytes:
            plan = first_fitting(
                replace(plan, resident_limit_bytes=srs_bytes, prefetch=False, pack_threads=0)
            )
        if plan.resident_limit_bytes < srs_bytes:
            spare = self._spare_bytes(circuit, settings, plan)
            plan = replace(
                plan,
                resident_limit_bytes=min(spare, srs_bytes - 1, spare if limit_bytes is None else limit_bytes),
            )
        elif settings.srs is SrsPlace.PRECOMPUTED and circuit.domain <= multiples.MAX_POINTS:
            precomputed = replace(plan, precompute=True)
            if limit_bytes is None or self._kept_bytes(circuit, precomputed) <= limit_bytes:
                plan = first_fitting(precomputed)
        if settings.upload is Upload.OVERLAPPED and not plan.prefetch:
            counts = range(_MAX_VECTOR_BUFFERS, plan.vector_buffers, -1)
            plan = first_fitting(*(replace(plan, vector_buffers=count) for count in counts))
        return plan

    def largest_log_domain(self, at_most: int, settings: Settings, slots: int = 2) -> int | None:
        sizes, plan = range(at_most, MIN_LOG_DOMAIN - 1, -1), _smallest_plan(settings, slots)
        return next((log for log in sizes if not self._shortage(Circuit(log), settings, plan)), None)

    def need(self, circuit: Circuit, settings: Settings, plan: MemoryPlan) -> MemoryCounter:
        """The most that a run holds at any moment, the making of its key included."""
        counter = MemoryCounter()
        key = ProvingKey(counter, circuit, seed=0)
        making_key = counter.device_bytes + key.scratch_bytes + _SETUP_STACK_BYTES * self.device.max_threads
        Resources(counter, self.device, key, settings, plan)
        if not self.device.memory_bytes:
            return MemoryCounter(counter.device_bytes, counter.device_bytes + counter.host_bytes)
        running = counter.device_bytes + _PROOF_STACK_BYTES * self.device.max_threads
        return MemoryCounter(max(making_key, running) + _DRIVER_BYTES, counter.host_bytes)

    def _kept_bytes(self, circuit: Circuit, plan: MemoryPlan) -> int:
        counter = MemoryCounter()
        phases = Resources(
            counter, self.device, ProvingKey(counter, circuit, seed=0), Settings(), plan
        ).phases
        return phases.resident.size + (phases.multiples.size if phases.multiples else 0)

    def _device_limit_bytes(self, settings: Settings) -> int:
        limit_mib = settings.memory_limit_mib
        return self.device_bytes if limit_mib is None else min(self.device_bytes, limit_mib << 20)

    def _spare_bytes(self, circuit: Circuit, settings: Settings, plan: MemoryPlan) -> int:
        need = self.need(circuit, settings, plan)
        spare = self._device_limit_bytes(settings) - need.device_bytes
        return spare if self.device.memory_bytes else min(spare, self.host_bytes - need.host_bytes)

    def _shortage(self, circuit: Circuit, settings: Settings, plan: MemoryPlan) -> str | None:
        need, limit_bytes = self.need(circuit, settings, plan), self._device_limit_bytes(settings)
        if limit_bytes < min(need.device_bytes, self.device_bytes):
            return f"{-(-need.device_bytes >> 20):,} MiB on the card, which is over --memory-limit-mib"
        for place, needed, free in (
            ("the card", need.device_bytes, self.device_bytes),
            ("the host", need.host_bytes, self.host_bytes),
        ):
            if needed > free:
                return f"{needed / 2**30:.1f} GiB on {place}, which has {free / 2**30:.1f} GiB to spare"
        return None

    def _remedy(self, circuit: Circuit, settings: Settings) -> str:
        if smaller := self.largest_log_domain(circuit.log_domain, settings):
            return f"Use --log-domain {smaller} or less."
        if self.largest_log_domain(circuit.log_domain, replace(settings, memory_limit_mib=None)):
            return "Raise the limit."
        return "Free some, or use fewer workers."


def _smallest_plan(settings: Settings, slots: int) -> MemoryPlan:
    prefetch = settings.srs in (SrsPlace.PREFETCHED, SrsPlace.PRECOMPUTED)
    return MemoryPlan(slots, prefetch=prefetch, pack_threads=settings.pack_threads if prefetch else 0)


def _resident_limit_bytes(settings: Settings) -> int | None:
    if settings.resident_limit_mib is not None:
        return settings.resident_limit_mib << 20
    return 0 if settings.srs in (SrsPlace.STREAMED, SrsPlace.PREFETCHED) else None
