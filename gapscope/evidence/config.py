"""The daemon's cuzk.toml, named by hand or saved beside its log by `gapscope fetch`."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.opener import read_text


@dataclass(frozen=True)
class Config:
    path: Path
    text: str
    values: Mapping[str, object]  # by dotted key, such as "memory.total_budget"


def config_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.cuzk.toml")


def read_config(path: Path) -> Config:
    text = read_text(path, "Name the daemon's cuzk.toml.")
    try:
        return Config(path, text, dict(_flattened(tomllib.loads(text))))
    except tomllib.TOMLDecodeError as problem:
        cause = str(problem).replace("at end of document", f"at line {len(text.splitlines())}, the last")
        raise GapscopeError(
            f"{path} is not valid TOML: {cause}. Correct that line, since cuzk would refuse it too."
        ) from problem


def config_beside(log: Path) -> Config | None:
    """None where `fetch` saved none."""
    return read_config(config_path(log)) if log.name and config_path(log).is_file() else None


def edited_text(config: Config, values: Mapping[str, object]) -> str:
    """With these values by dotted key. Comments, order and line ends stay as they are."""
    import tomlkit  # here, since every diagnosis imports this module
    from tomlkit.items import Table

    values = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
    document = tomlkit.parse(config.text.replace("\r\n", "\n"))
    for name, value in values.items():
        section, _, key = name.partition(".")
        table = document.setdefault(section, tomlkit.table())
        if not isinstance(table, dict):
            raise GapscopeError(f"in {config.path}, {section} is not a section. Write it as [{section}].")
        body = table.value.body if isinstance(table, Table) else []
        # The comments that end a section usually head the next, so a new key goes before them.
        closing = [body.pop() for _ in list(takewhile(lambda entry: entry[0] is None, reversed(body)))]
        table[key] = value
        body += reversed(closing)
    text = tomlkit.dumps(document)
    if dict(_flattened(tomllib.loads(text))) != {**config.values, **values}:
        raise GapscopeError(
            f"{config.path} has a layout that cannot be edited safely. Set the values by hand."
        )
    return text.replace("\n", "\r\n") if "\r\n" in config.text else text


def _flattened(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
