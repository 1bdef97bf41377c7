"""Getting data to the card through a bounded number of buffers."""

import threading
from collections import deque
from collections.abc import Sequence
from queue import SimpleQueue
from typing import NamedTuple

from gapscope.groth16.bls import FR_BYTES, G1
from gapscope.groth16.circuit import Circuit
from gapscope.groth16.device import Stream
from gapscope.groth16.memory import Memory
from gapscope.groth16.witness import Slot, Split


class Sent(NamedTuple):
    address: int
    arrival: object  # a stream's mark


class CopyQueue:
    """A stream of uploads that threads share. They cross the link in the order in which they were sent."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._lock = threading.Lock()

    def send(self, target: int, source: int, size: int) -> Sent:
        with self._lock:
            self.stream.upload(target, source, size)
            return Sent(target, self.stream.mark())


class Ring:
    """Buffers that one thread fills in turn.

    The thread waits for a buffer, not the stream: a waiting copy would hold up every copy behind it.
    """

    def __init__(self, addresses: Sequence[int], stream: Stream) -> None:
        self._addresses, self._stream = deque(addresses), stream
        self._busy_until: dict[int, object] = {}

    def __len__(self) -> int:
        return len(self._addresses)

    def take(self) -> int:
        self._addresses.rotate()
        if mark := self._busy_until.pop(self._addresses[0], None):
            self._stream.sleep_until(mark)
        return self._addresses[0]

    def release(self, address: int, after: object) -> None:
        self._busy_until[address] = after


class VectorPool:
    """The card's buffers for a, b and c, which all GPU workers share. A proof needs two, and then one.

    Only the call that holds `turn` takes buffers, so none can be short of one that a later call has.
    """

    def __init__(self, memory: Memory, circuit: Circuit, count: int, copies: CopyQueue) -> None:
        self.count, self.copies, self.vector_bytes = count, copies, circuit.vector_bytes
        self.turn = threading.Lock()
        self._free: SimpleQueue[tuple[int, object]] = SimpleQueue()
        for _ in range(count):
            self._free.put((memory.on_device(circuit.domain * FR_BYTES), None))

    def take(self) -> int:
        address, mark = self._free.get()
        if mark:
            self.copies.stream.sleep_until(mark)
        return address

    def release(self, address: int, after: object) -> None:
        self._free.put((address, after))


class VectorUploads:
    """One call's a, b and c. Each is sent once: ahead of the lock, or else when its transform asks."""

    def __init__(self, pool: VectorPool, slot: Slot) -> None:
        self._pool, self._slot = pool, slot
        self._sent: dict[int, Sent] = {}
        self._reserved: deque[int] = deque()
        self._has_turn = False
        self._passing = threading.Lock()

    def take_turn(self) -> None:
        if not self._has_turn:
            self._pool.turn.acquire()
            self._has_turn = True

    def pass_turn(self) -> None:
        """Any thread may call it, any number of times."""
        with self._passing:
            if self._has_turn:
                self._has_turn = False
                self._pool.turn.release()

    def reserve(self) -> None:
        """Wait for the buffer of the next vector that is sent."""
        self._reserved.append(self._pool.take())

    def send(self, index: int) -> Sent:
        if index not in self._sent:
            if not self._reserved:
                self.reserve()
            source, size = self._slot.vectors[index], self._pool.vector_bytes
            self._sent[index] = self._pool.copies.send(self._reserved[0], source, size)
            self._reserved.popleft()
        return self._sent[index]

    def release(self, index: int, after: object) -> None:
        self._pool.release(self._sent.pop(index).address, after)

    def close(self) -> None:
        """Give back whatever is still held, so that a call that fails leaves no other waiting."""
        for index in list(self._sent):
            self.release(index, None)
        while self._reserved:
            self._pool.release(self._reserved.pop(), None)
        self.pass_turn()


class SplitUploads:
    """What prep made for the lock's holder: bitmaps, and the tail MSMs' inputs. Each is sent once."""

    def __init__(self, slot: Slot, targets: dict[str, Split], copies: CopyQueue) -> None:
        self.slot, self._targets, self._copies = slot, targets, copies
        self._sent: dict[int, Sent] = {}

    def bitmap(self, selection: str) -> Sent:
        target, source = self._targets[selection], self.slot.splits[selection]
        return self._send(target.ones, source.ones, source.tail_scalars - source.ones)

    def tail(self, selection: str) -> tuple[Sent, Sent]:
        """The points, and then the scalars."""
        target, source = self._targets[selection], self.slot.splits[selection]
        count = self.slot.tail_counts[selection]
        points = self._send(target.tail_points, source.tail_points, count * G1.affine_bytes)
        return points, self._send(target.tail_scalars, source.tail_scalars, count * FR_BYTES)

    def send_all(self) -> None:
        for selection in self._targets:
            self.bitmap(selection)
            self.tail(selection)

    def _send(self, target: int, source: int, size: int) -> Sent:
        if target not in self._sent:
            self._sent[target] = self._copies.send(target, source, size)
        return self._sent[target]
