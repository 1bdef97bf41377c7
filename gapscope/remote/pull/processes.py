"""The provers that run on a host, and where they write."""

import os
import re
from dataclasses import dataclass

from gapscope.logs.read.rotated import rotated_name
from gapscope.remote.ssh.shell import Shell


@dataclass(frozen=True)
class Output:
    """Where a running process's stdout or stderr goes."""

    is_file: bool
    process: str  # its folder in /proc
    link: str
    target: str  # empty if this user may not see it
    cgroup: str

    @property
    def is_deleted(self) -> bool:
        return self.target.endswith(" (deleted)")

    @property
    def path(self) -> str:
        """Under the name that it was opened by, if rotation has renamed it since."""
        path = self.target.removesuffix(" (deleted)")
        opened = rotated_name(path).without_suffix
        return opened if re.search(r"\.[a-z]+$", opened) else path


def ask_outputs(shell: Shell, function: str, argument: str) -> list[Output]:
    fields = os.fsdecode(shell.ask(function, argument)).split("\0")[:-1]
    return [Output(fields[i] == "file", *fields[i + 1 : i + 5]) for i in range(0, len(fields), 5)]


def running(shell: Shell, names: str) -> list[tuple[Output, Output]]:
    """The stdout and stderr of each process whose name matches."""
    outputs = ask_outputs(shell, "outputs", names)
    return list(zip(outputs[::2], outputs[1::2], strict=True))
