"""Everything that one run allocates."""

from gapscope.groth16 import contention
from gapscope.groth16.device import Device
from gapscope.groth16.keys import ProvingKey
from gapscope.groth16.memory import Memory, MemoryPlan
from gapscope.groth16.phases import GpuPhases
from gapscope.groth16.settings import Settings, Upload
from gapscope.groth16.uploads import CopyQueue, VectorPool
from gapscope.groth16.witness import Slot


class Resources:
    def __init__(
        self, memory: Memory, device: Device, key: ProvingKey, settings: Settings, plan: MemoryPlan
    ) -> None:
        self.device, self.key, self.settings, self.plan = device, key, settings, plan
        self.phases = GpuPhases(memory, device, key, plan)
        # With prefetching, the next call's upload must queue behind the last points, and not beside them.
        own_queue = settings.upload is Upload.OVERLAPPED and not plan.prefetch
        copies = CopyQueue(device.stream()) if own_queue else self.phases.copies
        self.vectors = VectorPool(memory, key.circuit, plan.vector_buffers, copies)
        self.slots = [Slot(memory, key, settings.upload is not Upload.PAGEABLE) for _ in range(plan.slots)]
        self.contended = memory.on_host(settings.contention_threads * contention.BYTES_EACH, pinned=False)
