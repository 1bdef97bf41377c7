"""Everything that one run allocates, and how much of it the card and the host have room for."""

from dataclasses import dataclass

from gapscope.core.errors import GapscopeError
from gapscope.prover import contention, machine, multiples
from gapscope.prover.circuit import Circuit
from gapscope.prover.device import Device
from gapscope.prover.keys import ProvingKey
from gapscope.prover.memory import Memory, Tally
from gapscope.prover.phases import Workbench
from gapscope.prover.settings import MIN_LOG_DOMAIN, Settings, SrsPlace, Upload
from gapscope.prover.witness import DeviceInputs, Slot

_SPARE_SLOTS = 2  # for partitions in the queue or with the finalizer
_DEVICE_RESERVE_BYTES = 1 << 30  # for the kernels' stacks, CUPTI's buffers and the allocator's rounding
_HOST_SHARE = 0.9


@dataclass(frozen=True)
class Sizing:
    slots: int  # partitions in flight at once
    resident_limit_bytes: int
    precompute: bool = False  # multiples of the H points


class Rig:
    def __init__(
        self, memory: Memory, device: Device, key: ProvingKey, settings: Settings, sizing: Sizing
    ) -> None:
        self.device, self.key, self.settings = device, key, settings
        self.bench = Workbench(memory, device, key, sizing.resident_limit_bytes, sizing.precompute)
        if settings.upload is Upload.OVERLAPPED:
            self.inputs = [DeviceInputs(memory, key.circuit) for _ in range(settings.gpu_workers)]
            self.uploads = [device.stream() for _ in range(settings.gpu_workers)]
        else:
            self.inputs = [DeviceInputs(memory, key.circuit)] * settings.gpu_workers
            self.uploads = [self.bench.copies] * settings.gpu_workers
        self.slots = [Slot(memory, key, settings.upload is not Upload.PAGEABLE) for _ in range(sizing.slots)]
        self.contended = memory.on_host(settings.contention_threads * contention.BYTES_EACH, pinned=False)


@dataclass(frozen=True)
class Room:
    """Free memory, taken before the key is made."""

    device: Device
    device_bytes: int
    host_bytes: int

    @classmethod
    def on(cls, device: Device) -> "Room":
        return cls(device, device.free_bytes(), int(machine.available_bytes() * _HOST_SHARE))

    def sizing(self, circuit: Circuit, settings: Settings, partitions: int) -> Sizing:
        """As many slots as are of use and as much of the SRS as is wanted, or as fit."""
        least = Sizing(min(2, partitions), 0)
        if shortage := self._shortage(circuit, settings, least):
            smaller = self.largest_log_domain(circuit.log_domain, settings)
            remedy = f"Use --log-domain {smaller} or less." if smaller else "Free some, or use fewer workers."
            raise GapscopeError(f"domain 2^{circuit.log_domain} needs {shortage}. {remedy}")
        slots = min(settings.synthesis_workers + settings.gpu_workers + _SPARE_SLOTS, partitions)
        while self._shortage(circuit, settings, Sizing(slots, 0)):
            slots -= 1
        if settings.srs is SrsPlace.STREAMED:
            return Sizing(slots, 0)
        spare = self._spare_bytes(circuit, settings, Sizing(slots, 0))
        limit = (
            spare if settings.resident_limit_mib is None else min(spare, settings.resident_limit_mib << 20)
        )
        if settings.srs is SrsPlace.PRECOMPUTED and circuit.domain <= multiples.MAX_POINTS:
            precomputed = Sizing(slots, limit, precompute=True)
            if spare - self._spare_bytes(circuit, settings, precomputed) <= limit:
                return precomputed
        return Sizing(slots, limit)

    def largest_log_domain(self, at_most: int, settings: Settings, slots: int = 2) -> int | None:
        sizes = range(at_most, MIN_LOG_DOMAIN - 1, -1)
        return next(
            (log for log in sizes if not self._shortage(Circuit(log), settings, Sizing(slots, 0))), None
        )

    def _need(self, circuit: Circuit, settings: Settings, sizing: Sizing) -> Tally:
        tally = Tally()
        Rig(tally, self.device, ProvingKey(tally, circuit, seed=0), settings, sizing)
        if self.device.memory_bytes:
            return Tally(tally.device_bytes + _DEVICE_RESERVE_BYTES, tally.host_bytes)
        return Tally(0, tally.device_bytes + tally.host_bytes)

    def _spare_bytes(self, circuit: Circuit, settings: Settings, sizing: Sizing) -> int:
        need = self._need(circuit, settings, sizing)
        on_card = bool(self.device.memory_bytes)
        return self.device_bytes - need.device_bytes if on_card else self.host_bytes - need.host_bytes

    def _shortage(self, circuit: Circuit, settings: Settings, sizing: Sizing) -> str | None:
        need = self._need(circuit, settings, sizing)
        for place, wanted, free in (
            ("the card", need.device_bytes, self.device_bytes),
            ("the host", need.host_bytes, self.host_bytes),
        ):
            if wanted > free:
                return f"{wanted / 2**30:.1f} GiB on {place}, which has {free / 2**30:.1f} GiB to spare"
        return None
