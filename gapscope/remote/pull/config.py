"""Saving the running daemon's cuzk.toml beside its log."""

import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from gapscope.remote.ssh.shell import CommandFailed, Shell
from gapscope.util.files import replacing

DEFAULT_PATH = "/data/zk/cuzk.toml"
_MOST_BYTES = 1 << 20


def config_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.cuzk.toml")


def save_config(
    shell: Shell, processes: Sequence[str], log: Path, note: Callable[[str], None]
) -> Path | None:
    """With no daemon running, the file that was saved while one ran is kept."""
    try:
        paths = {process: _named_in(os.fsdecode(shell.ask("command_line", process))) for process in processes}
        answers = {
            (path, shell.ask("config", process, path, _MOST_BYTES + 1)) for process, path in paths.items()
        }
    except CommandFailed:  # the daemon has just ended
        return None
    if len(answers) > 1:
        note("several daemons run with different settings, so no cuzk.toml was saved")
    if len(answers) != 1:
        return None
    ((path, answer),) = answers
    state, _, text = answer.partition(b"\n")
    if state == b"absent":
        config_path(log).unlink(missing_ok=True)
        if path != DEFAULT_PATH:
            note(f"the daemon's {path} does not exist; if it did not at the start, the defaults apply")
        return None
    if state == b"forbidden":
        note(f"this user may not read the daemon's {path}; add --sudo to save it")
        return None
    if len(text) > _MOST_BYTES:
        note(f"the daemon's {path} is over 1 MiB, so it was not saved")
        return None
    if state == b"changed":
        note(f"{path} was changed after the daemon started, so the daemon may run with other settings")
    with replacing(config_path(log), again=True) as scratch:
        scratch.touch(mode=0o600)  # before there is anything in it, since it may hold secrets
        scratch.write_bytes(text)
    return config_path(log)


def _named_in(command_line: str) -> str:
    words = command_line.split("\0")
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, equals, value = word.partition("=")
        if flag in ("--config", "-c"):
            return posixpath.normpath(value if equals else following)
    return DEFAULT_PATH
