"""What the prover needs of a device. All memory, the host's too, is handled by address."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from gapscope.groth16.build import KERNEL_SOURCES, HostLibrary

BLOCK_THREADS = 128  # as in native/platform.hpp


class Stream(ABC):
    """Work that runs in the order in which it was issued."""

    @abstractmethod
    def launch_blocks(self, kernel: str, blocks: int, *arguments: int) -> None: ...

    @abstractmethod
    def upload(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def download(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def mark(self) -> object:
        """Stands for the end of all that has been issued so far."""

    @abstractmethod
    def wait(self, mark: object) -> None:
        """Hold later work on this stream until the mark is reached."""

    @abstractmethod
    def sleep_until(self, mark: object) -> None:
        """Hold the calling thread until the mark is reached. Unlike `sync`, it gives up the core."""

    @abstractmethod
    def sync(self) -> None: ...

    def launch(self, kernel: str, items: int, *arguments: int) -> None:
        """Launch a thread for each item."""
        self.launch_blocks(kernel, -(-items // BLOCK_THREADS), *arguments)

    def follow(self, other: "Stream") -> None:
        self.wait(other.mark())

    def write(self, target: int, data: bytes) -> None:
        buffer = ctypes.create_string_buffer(data, len(data))
        self.upload(target, ctypes.addressof(buffer), len(data))
        self.sync()

    def read(self, source: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.sync()  # or the driver would wait inside the copy, where it holds up other threads
        self.download(ctypes.addressof(buffer), source, size)
        self.sync()
        return buffer.raw


class Device(ABC):
    kind: str
    name: str
    memory_bytes: int  # 0 where the device works in the host's memory
    multiprocessors: int
    max_threads = 0  # that it can hold at once, each with a stack in its memory
    host: HostLibrary
    errors: tuple[type[Exception], ...] = ()  # what its driver raises

    @abstractmethod
    def compile(self, kernels: Sequence[Path] = KERNEL_SOURCES, flags: Sequence[str] = ()) -> None:
        """Build the kernels and `host`, or load them from the cache."""

    @abstractmethod
    def stream(self, high_priority: bool = False) -> Stream:
        """With `high_priority`, its blocks start ahead of other streams' as the card frees up."""

    @abstractmethod
    def allocated(self, size: int) -> AbstractContextManager[int]: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    def pinned(self, address: int, size: int) -> AbstractContextManager[None]:
        return nullcontext()

    def named_range(self, name: str) -> AbstractContextManager[None]:
        """Label a part of this thread's time for an outside profiler."""
        return nullcontext()

    def free_stacks(self) -> None:  # noqa: B027 (only a card keeps them)
        """Give back the memory that the set-up kernels' large stacks took."""

    def sync(self) -> None:  # noqa: B027 (a device whose streams are synchronous has nothing to wait for)
        """Wait for every stream."""
