"""The envelope of every JSON file that gapscope stores: a format name and a version."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gapscope.util.errors import GapscopeError
from gapscope.util.files import write_text
from gapscope.util.opener import read_text
from gapscope.util.text import json_text

T = TypeVar("T")
_KINDS = {"str": "text", "int": "a whole number", "float": "a number", "array": "a list", "object": "a table"}


def write_versioned(
    path: Path, format_name: str, version: int, body: Mapping[str, Any], again: bool = False
) -> None:
    stored = {"format": format_name, "version": version, **body}
    write_text(path, json_text(stored, indent=2) + "\n", again)


def read_versioned(path: Path, format_name: str, newest: int, remedy: str) -> dict[str, Any]:
    """The file's keys, `version` among them. `remedy` says how to make a good file."""
    try:
        stored = json.loads(read_text(path, remedy))
    except (ValueError, RecursionError) as problem:
        raise GapscopeError(f"{path} is not JSON, so it is no {format_name} file. {remedy}") from problem
    if not isinstance(stored, dict) or stored.get("format") != format_name:
        raise GapscopeError(f"{path} is not a {format_name} file. {remedy}")
    version = stored.get("version")
    if not isinstance(version, int) or version < 1:
        raise GapscopeError(f"{path} has no valid format version. {remedy}")
    if version > newest:
        raise GapscopeError(f"{path} has format version {version}, from a later gapscope. Upgrade gapscope.")
    return stored


def validated(stored: object, kind: type[T], path: Path, remedy: str) -> T:
    """What was read from `path`, as the dataclass `kind`. Keys that it does not know are ignored."""
    try:
        return msgspec.convert(stored, kind)
    except (msgspec.ValidationError, OverflowError, UnicodeError) as problem:
        raise GapscopeError(f"{path} is damaged: {_in_plain_words(str(problem))}. {remedy}") from problem


def _in_plain_words(complaint: str) -> str:
    fault, _, place = complaint.partition(" - at `$.")
    key = place.rstrip("`") or "it"
    if wanted := re.match(r"Expected `(\w+)[^`]*`([^,]*)", fault):
        return f"{key} is not {_KINDS.get(wanted[1], wanted[1])}{wanted[2]}"
    if missing := re.search(r"missing required field `(\w+)`", fault):
        return f"{key} has no {missing[1]}"
    return f"{key}: {fault.lower()}"
