"""The person at the terminal, and what they have answered so far. One is shared by all hosts of a fetch."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import paramiko

Ask = Callable[[str, bool], str]  # (question, whether to hide the answer) -> answer


@dataclass(repr=False)
class User:
    ask: Ask | None = None  # None without a terminal
    # Held from looking an answer up to storing it, so that hosts side by side ask each thing once.
    attention: threading.RLock = field(default_factory=threading.RLock)
    host_keys: dict[tuple[str, bytes], bool] = field(default_factory=dict)
    unlocked_keys: dict[Path, paramiko.PKey | str] = field(default_factory=dict)  # or why it stays locked
    passwords: dict[str, str] = field(default_factory=dict)  # by user and endpoint, once they have worked
